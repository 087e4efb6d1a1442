"""The moment matrix A as an operator, and the linear algebra on the dual's Hessian."""
