"""Draw the speed-ups tabled in docs/performance.md: ``python -m benchmarks.chart``."""

from __future__ import annotations

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
FIGURES = re.compile(r"\| ([\d.]+)x \|$", re.MULTILINE)


def main() -> None:
    sections = (DOCS / "performance.md").read_text(encoding="utf-8").split("\n### ")[1:]
    figure, ax = plt.subplots(figsize=(8, 4), layout="constrained")
    for row, section in enumerate(sections):
        for gain in map(float, FIGURES.findall(section)):
            ax.plot(gain, row, "o", alpha=0.7, color="C3" if gain < 1 else "C0")
    ax.set_yticks(range(len(sections)), [re.split(r"[\n,:(]", one)[0] for one in sections])
    ax.axvline(1, color="grey", linewidth=1)
    ax.set(xscale="log", xlabel="speed-up over the fastest peer, one mark a job")
    ax.invert_yaxis()
    figure.savefig(DOCS / "images" / "speed_ups.png", dpi=100)


if __name__ == "__main__":
    main()
