"""A moment matrix that stays sparse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from .inputs import BLOCK_ENTRIES
from .matrix import Matrix


class SparseMatrix(Matrix):
    """Rows that stay sparse, which rules out centring them."""

    # Sparse products add their terms one by one, so equal terms let the error pile up.
    rounding = 1e-11
    can_centre = False

    def __init__(self, parts: Sequence[Any]) -> None:
        pieces = [sparse.csc_array(part, dtype=np.float64) for part in parts]
        whole = pieces[0] if len(pieces) == 1 else sparse.vstack(pieces, format="csc")
        super().__init__([whole])
        # Each block returns vectors of length m, so it must hold many more entries than that.
        count = min(max(whole.nnz // max(2 * BLOCK_ENTRIES, 16 * self.m), 1), self.k)
        self._edges = [self.k * i // count for i in range(count + 1)]
        self._blocks = {span.start: whole[:, span] for span in self.spans}
        for block in self._blocks.values():
            block.sum_duplicates()
        self.parts = ()

    @property
    def entries(self) -> int:
        return sum(block.nnz for block in self._blocks.values())

    @property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in zip(self._edges, self._edges[1:], strict=False)]

    def columns(self, outcomes: Any) -> Any:
        if isinstance(outcomes, slice) and outcomes in self.spans:
            return self._blocks[outcomes.start]
        return sparse.hstack(list(self._blocks.values()), format="csc")[:, outcomes]
