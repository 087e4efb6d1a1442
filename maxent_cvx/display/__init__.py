"""Text, HTML and LaTeX for problems and results."""
