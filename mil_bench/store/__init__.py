"""Stored results: one JSON file a fold."""
