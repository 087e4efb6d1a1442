"""The checks on every answer and every Farkas ray. Nothing here depends on a solver."""
