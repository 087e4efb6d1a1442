"""What a problem is made of, and the standard form that the solvers and the verifier share."""
