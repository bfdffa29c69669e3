"""Protocols, the one trainer, and metrics."""
