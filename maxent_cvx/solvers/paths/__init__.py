"""Choosing sigma: the exact threshold, and the solutions over a range."""
