"""What a run can be asked to do. Flags, keywords and config keys all come from here."""
