"""Protocols and the one trainer."""
