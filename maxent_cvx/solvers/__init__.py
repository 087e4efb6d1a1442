"""Solvers: a standard form goes in, and a certified answer or a proof comes out."""
