"""Tables and pages as Markdown, LaTeX, CSV and HTML."""
