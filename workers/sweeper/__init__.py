"""Duties that every worker performs, one to a file."""
