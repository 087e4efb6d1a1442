"""Distortions that only CVXPY can express, handled one block at a time in that block's units."""
