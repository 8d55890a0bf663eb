"""The wire: framing, JSON, stitching and history. No I/O, clock or randomness."""
