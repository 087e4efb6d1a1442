"""Linear operators that offer products and nothing else."""

from scipy.sparse.linalg import LinearOperator


def opaque(matrix):
    """Unlike `aslinearoperator`, this leaves no attribute from which to take the matrix back."""
    return LinearOperator(matrix.shape, lambda x: matrix @ x, lambda x: matrix.T @ x, dtype=float)
