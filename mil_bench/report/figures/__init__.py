"""The figures. Each function takes plain numbers and returns a Picture."""
