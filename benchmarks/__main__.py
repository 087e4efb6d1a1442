"""Run the suite and print it as Markdown: ``python -m benchmarks [area ...] [--quick]``."""

from __future__ import annotations

import argparse
import importlib
import pkgutil
import sys

from . import jobs
from .harness import BASELINE, Entry, Job, race

HEADER = "| Job | Ours (residual) | Peers (residual) | Speed-up |\n|---|---|---|---:|"


def cell(entry: Entry) -> str:
    if entry.failure:
        return f"failed ({entry.failure})"
    seconds = entry.seconds
    shown = f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"
    return f"{shown} ({entry.residual:.0e})"


def speed_up(entries: list[Entry]) -> float | None:
    """Our gain over the fastest peer that succeeded, if we and any peer did."""
    ours, *peers = entries
    times = [peer.seconds for peer in peers if not peer.failure and peer.name != BASELINE]
    return min(times) / ours.seconds if times and not ours.failure else None


def row(job: Job, entries: list[Entry], targets: bool = False) -> str:
    ratio = speed_up(entries)
    gain = "" if ratio is None else f"{ratio:.0f}x" if ratio >= 10 else f"{ratio:.2g}x"
    if targets and ratio is not None and ratio < job.target:
        gain += f" (misses {job.target:.3g}x)"
    peers = "; ".join(f"{peer.name} {cell(peer)}" for peer in entries[1:])
    return f"| {job.name} | {cell(entries[0])} | {peers} | {gain} |"


def main() -> None:
    areas = [module.name for module in pkgutil.iter_modules(jobs.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", help=f"any of {', '.join(areas)}")
    parser.add_argument("--quick", action="store_true", help="small inputs: check answers only")
    parser.add_argument("--targets", action="store_true", help="mark the targets that are missed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--match", default="", help="only jobs whose name holds this text")
    settings = parser.parse_args()
    wrong = []
    for area in settings.areas or areas:
        module = importlib.import_module(f"{jobs.__name__}.{area}")
        print(f"\n### {module.__doc__}\n\n{HEADER}", flush=True)
        for job in module.jobs(settings.quick, settings.seed):
            if settings.match in job.name:
                entries = race(job, 0.0 if settings.quick else 0.6)
                print(row(job, entries, settings.targets), flush=True)
                wrong += [job.name] * bool(entries[0].failure)
    if wrong:
        sys.exit(f"maxent_cvx failed on: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
