"""Batches and their rows."""
