"""From files to bags and folds."""
