"""GDF-MIL and the variants of its ablation."""

from .model import GDFMIL

__all__ = ["GDFMIL"]
