"""Users' own code: running it, hashing it, and copying it for each fold. Nothing here knows the names of models."""
