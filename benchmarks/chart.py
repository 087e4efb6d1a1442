"""Draw the speed-ups tabled in docs/performance.md: ``python -m benchmarks.chart``."""

from __future__ import annotations

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
FIGURES = re.compile(r"\| ([\d.]+)x \| [\d.]+x( \*\*missed\*\*)? \|$", re.MULTILINE)


def main() -> None:
    sections = (DOCS / "performance.md").read_text(encoding="utf-8").split("\n### ")[1:]
    figure, ax = plt.subplots(figsize=(8, 4), layout="constrained")
    for row, section in enumerate(sections):
        for gain, missed in FIGURES.findall(section):
            style = {"marker": "x", "color": "C3"} if missed else {"marker": "o", "color": "C0"}
            ax.plot(float(gain), row, alpha=0.7, **style)
    ax.plot([], [], "o", color="C0", label="target met")
    ax.plot([], [], "x", color="C3", label="target missed")
    ax.set_yticks(range(len(sections)), [re.split(r"[\n,:(]", one)[0] for one in sections])
    ax.axvline(1, color="grey", linewidth=1)
    ax.set(xscale="log", xlabel="speed-up over the fastest peer, one mark a job")
    ax.invert_yaxis()
    ax.legend(loc="lower right")
    figure.savefig(DOCS / "images" / "speed_ups.png", dpi=100)


if __name__ == "__main__":
    main()
