"""Small things that every part needs: errors, safe text, and files that are written whole."""
