"""A divergence joined with its prior, its bounds and the total mass: the objective over w."""
