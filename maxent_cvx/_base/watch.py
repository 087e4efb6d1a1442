"""Limits on a long computation, and its progress bar."""

from __future__ import annotations

from typing import Any

from . import deadline


class Watch:
    """Count steps against a time limit. As a context manager, it closes its bar on Ctrl-C too."""

    def __init__(
        self,
        time_limit: float | None = None,
        progress: bool = False,
        total: int | None = None,
        unit: str = "step",
    ) -> None:
        seconds = deadline.checked_seconds(time_limit)
        self._limit = deadline.limit(seconds)
        self._bar: Any = None
        if progress:
            from tqdm.auto import tqdm

            self._bar = tqdm(total=total, unit=unit)

    def advance(self, steps: int = 1, **figures: float) -> None:
        """Show that more work is done."""
        if self._bar is not None:
            self._bar.set_postfix(figures, refresh=False)
            self._bar.update(steps)

    def __enter__(self) -> Watch:
        self._limit.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._limit.__exit__(None, None, None)
        if self._bar is not None:
            self._bar.close()
