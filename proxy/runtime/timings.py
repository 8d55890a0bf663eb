"""The pace of an instance's chores, in seconds. The times that decide a turn's fate are in `turn/`."""

RENEW_EVERY = 3
LEASE = 10
POLL_EVERY = 0.5
WATCH_EVERY = 0.2
# A turn made with `store: false` is kept this long after its end and its last reader.
UNSTORED_GRACE = 3
# A little longer than a holder waits for the store.
READER_PATIENCE = 75
# How long a shutdown waits for the ends of the turns that it interrupts.
CLOSING_TIME = 3
