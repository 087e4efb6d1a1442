"""Pick a penalised block, and read off what Section IV says about it."""

from __future__ import annotations

from dataclasses import replace

from .form import Block, Form


def chosen_block(form: Form, name: str | None) -> Block:
    """The block of this name or, without one, the only soft block, tolerance or block."""
    names = [block.name for block in form.blocks]
    if name is not None:
        if name not in names:
            raise ValueError(f"No moment constraint is named {name!r}; there are {names}.")
        return form.blocks[names.index(name)]
    soft = [block for block in form.blocks if block.sigma]
    candidates = soft or [block for block in form.blocks if block.distortion] or form.blocks
    if not candidates:
        raise ValueError("The problem has no moment constraint. Add one, with .soft(mx.Norm(p)).")
    if len(candidates) > 1:
        listed = [block.name for block in candidates]
        raise ValueError(f"Say which constraint is meant: pass block= one of {listed}.")
    return candidates[0]


def with_block(form: Form, changed: Block) -> Form:
    """The same rows, with one block's distortion, sigma or radius changed."""
    blocks = tuple(changed if block.name == changed.name else block for block in form.blocks)
    return replace(form, blocks=blocks)


def with_sigma(form: Form, block: Block, sigma: float) -> Form:
    """The same rows, with one block soft at this sigma."""
    return with_block(form, replace(block, sigma=float(sigma), radius=None))
