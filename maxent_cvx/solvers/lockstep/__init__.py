"""Many small problems, stepped together."""
