"""`bench.py check`: whether a model keeps the contract, and the MIL assumption."""
