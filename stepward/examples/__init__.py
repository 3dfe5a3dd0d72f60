"""Flows to copy."""
