"""Stepward."""
