"""Users' own code: loading it, hashing it, and copying it to workers and for each fold."""
