"""Testing without a key."""
