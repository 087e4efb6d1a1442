"""The one Newton loop: propose a step, search along it, move.

It minimises ``f(y) + G*(y)``, where f is the smooth part of the dual and G* comes from the
constraints. A `Dual` evaluates f, a `StepRule` deals with G*, and the caller says when to stop.
Every array may have a first axis that runs over a batch of problems.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .._base.inputs import Array

# Armijo's constant, at its textbook value.
_SUFFICIENT_DECREASE = 1e-4
# The next trial stops this far short of where the tangents cross, and lies within these shares of
# the last. They are safeguards of the usual kind, with room for an exponential overshoot.
_SHORT_OF_CROSSING, _DEEPEST_CUT, _LEAST_CUT = 0.9, 1e-9, 0.6
# The cut after a trial that gave no tangent: one past a pole, or one that overflowed.
_PLAIN_CUT = 0.25
# With the least cut, this many trials shorten a step by thirteen digits.
_MOST_TRIALS = 60


@dataclass(slots=True)
class Step:
    """A proposed move in y.

    Attributes
    ----------
    allowance
        The first-order gain along the whole move, which must pay for the curvature of f.
    error
        The rule's estimate of how far the problem is from solved.
    length
        The step length to try first.
    """

    direction: Array
    allowance: Any
    error: Any
    length: Any = 1.0


@dataclass(slots=True)
class State:
    """The multipliers, what the `Dual` found there, and the step from there once it is proposed."""

    y: Array
    tilt: Any
    step: Any = None

    def only(self, members: Any) -> State:
        """Some members of a batch, whose tilt is a named tuple of arrays."""
        step = self.step and Step(*(getattr(self.step, name)[members] for name in Step.__slots__))
        return State(self.y[members], self.tilt._make(part[members] for part in self.tilt), step)


class Dual(Protocol):
    """The smooth part f. Its tilts have ``moments``, which are minus its gradient."""

    def along(self, state: State, move: Array, members: Any) -> tuple[Any, Any]:
        """The tilt at ``y + move`` and the rise in f, for some members or, given None, for all."""

    def rounding(self, state: State, slope: Any, excess: Any) -> Any:
        """The error to expect in such a rise, for a trial that seems to fail by ``excess``."""


class StepRule(Protocol):
    """How to step, with whatever it must remember from one step to the next."""

    def propose(self, state: State) -> Step | None:
        """The step from this state, or None if there is none."""

    def taken(self, before: State, length: Any, after: State) -> None:
        """Note the step length that was accepted. The rule may touch up the new state."""


def iterate(dual: Dual, rule: StepRule, state: State, stop: Callable[[State], bool]) -> bool:
    """Advance the state until ``stop`` says so, or return False once no step can be found.

    ``stop`` is asked after each proposal, and after each move. A later call carries on from there.
    """
    while True:
        if state.step is None:
            if (step := rule.propose(state)) is None:
                return False
            state.step = step
        else:
            if (found := _line_search(dual, state)) is None:
                return False
            rule.taken(state, *found)
            state.y, state.tilt, state.step = found[1].y, found[1].tilt, None
        if stop(state):
            return True


def _line_search(dual: Dual, state: State) -> tuple[Any, State] | None:
    """Backtrack until Armijo's condition holds: the step length, and where it leads."""
    direction, allowance, length = state.step.direction, state.step.allowance, state.step.length
    batch, slope = direction.ndim > 1, np.vecdot(state.tilt.moments, direction)
    move = (
        length[:, None] * direction if batch else direction if length == 1 else length * direction
    )
    tilt, rise = dual.along(state, move, None)
    for _ in range(_MOST_TRIALS):
        bregman = rise + length * slope
        excess = bregman - length * (1 - _SUFFICIENT_DECREASE) * allowance
        holds = excess <= dual.rounding(state, slope, excess)
        # A member whose step is not finite is lost, and must not hold up the others.
        if np.all(holds := holds | ~np.isfinite(slope + allowance)) if batch else holds:
            return length, State(state.y + move, tilt)
        # The tangents at the two ends cross about where the outcomes that took over the trial
        # first gain weight, however far the step overshot.
        failing = ~holds
        crossing = 1 - bregman / length / (slope - np.vecdot(tilt.moments, direction))
        cut = np.clip(_SHORT_OF_CROSSING * crossing, _DEEPEST_CUT, _LEAST_CUT)
        length = length * np.where(failing, np.where(crossing > 0, cut, _PLAIN_CUT), 1)
        move = length[..., None] * direction
        if batch:
            trial, rise[failing] = dual.along(state, move[failing], failing)
            for whole, part in zip(tilt, trial, strict=True):
                whole[failing] = part
        else:
            tilt, rise = dual.along(state, move, None)
    return None
