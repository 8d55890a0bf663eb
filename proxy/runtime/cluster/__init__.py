"""What instances that share a store owe each other: leases, takeover, presence and retention."""
