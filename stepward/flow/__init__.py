"""What flow authors write."""
