"""The baselines, one a file. A new file here that uses `register` needs no other edit."""
