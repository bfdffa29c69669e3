"""The figures. Each function takes plain numbers and returns the figure as PNG and PDF."""
