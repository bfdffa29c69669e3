"""Stages that belong to one baseline, or to the classical ones, and are no part of a forward pass."""
