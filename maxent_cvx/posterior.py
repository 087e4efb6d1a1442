"""Statistics of the outcomes under fitted weights."""


class Posterior:
    """What any object with ``weights`` that sum to one can report."""
