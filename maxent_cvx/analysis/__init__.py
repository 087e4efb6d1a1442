"""What can be read off a solution, beyond its weights."""
