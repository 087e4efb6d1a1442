"""A verified answer, and what can be read from it."""
