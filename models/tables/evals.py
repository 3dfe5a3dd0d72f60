"""Eval records and scores."""
