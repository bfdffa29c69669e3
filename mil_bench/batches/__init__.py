"""Bags as a model receives them: packed end to end, in memory or read ahead from disk."""
