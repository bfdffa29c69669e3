"""Stored results: one JSON record a fold."""
