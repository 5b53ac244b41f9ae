#!/usr/bin/env python3
"""Measures the steps to a loss against the batch size, and sets the critical batch beside the gradient noise scale."""

import statistics
import subprocess
import sys
import time

from harness import header, row
from shakespeare import Lab, Step, arguments, open_lab, read_steps, steps_to

TARGETS = (2.5, 2.2)
BATCHES = (2, 4, 8, 16, 32, 64, 128)
RATES = tuple(3e-3 * 2**power for power in range(-4, 5))
NOISE_BATCH = 32


def train_to_target(lab: Lab, name: str, batch: int, rate: float, most_steps: int, more: str = "") -> list[Step]:
    """Has the run save and stop soon after its validation loss has reached the last target."""
    overrides = (
        f"train.global_batch={batch} train.micro_batch={min(batch, 4)} train.steps={most_steps} "
        f"train.eval_every={max(10, 200 // batch)} optimizer.lr={rate} checkpoint.enabled=true {more}"
    )
    folder = lab.runs / name
    if not lab.has(name):
        with subprocess.Popen(lab.command(name, overrides), stdout=subprocess.DEVNULL) as job:
            while job.poll() is None and not ((steps := read_steps(folder)) and steps_to(TARGETS[-1], steps)):
                time.sleep(0.2)
            job.terminate()
        if not lab.has(name):
            sys.exit(f"{name} exited {job.returncode}")
    return read_steps(folder)


def tune(lab: Lab, batch: int, start: int) -> tuple[int, list[Step]]:
    """Walks along RATES from that index, for as long as the last target comes sooner."""
    tried: dict[int, list[Step]] = {}

    def steps_at(index: int) -> float:
        if index not in tried:
            best = min((steps_to(TARGETS[-1], steps) or 10_000 for steps in tried.values()), default=10_000)
            tried[index] = train_to_target(lab, f"batch-{batch}-rate-{RATES[index]:g}", batch, RATES[index], int(best))
        return steps_to(TARGETS[-1], tried[index]) or float("inf")

    while True:
        around = [index for index in (start, start + 1, start - 1) if 0 <= index < len(RATES)]
        if (best := min(around, key=steps_at)) == start:
            return best, tried[best]
        start = best


def critical_batch(steps: dict[int, float]) -> tuple[float, float]:
    """Fits steps = fewest × (1 + critical / batch) (McCandlish et al., 2018) in relative error. Returns those two."""
    ones, inverses = [1 / count for count in steps.values()], [1 / (count * batch) for batch, count in steps.items()]

    def dot(left: list[float], right: list[float]) -> float:
        return sum(a * b for a, b in zip(left, right, strict=True))

    across = dot(ones, inverses)
    fewest = sum(ones) * dot(inverses, inverses) - sum(inverses) * across
    samples = sum(inverses) * dot(ones, ones) - sum(ones) * across
    return fewest / (dot(ones, ones) * dot(inverses, inverses) - across**2), samples / fewest


def reach(target: float, steps: list[Step]) -> float:
    return steps_to(target, steps) or sys.exit(f"a run did not reach a loss of {target}")


def main() -> None:
    with open_lab(arguments(__doc__).parse_args()) as lab:
        header("Batch", "Best rate", *(f"{what} to {target}" for target in TARGETS for what in ("Steps", "Sequences")))
        rates, runs, index = {}, {}, RATES.index(1.5e-3)
        for batch in BATCHES:
            index, runs[batch] = tune(lab, batch, index)
            rates[batch] = RATES[index]
            counts = (reach(target, runs[batch]) * each for target in TARGETS for each in (1, batch))
            row(batch, f"{rates[batch]:g}", *counts)

        print()
        header("Loss", "Fewest steps", "Critical batch", "`noise_scale`, mean up to there", "`noise_scale` there")
        noisy = train_to_target(lab, "noise", NOISE_BATCH, rates[NOISE_BATCH], 10_000, "train.noise_every=1")
        for target in TARGETS:
            fewest, critical = critical_batch({batch: reach(target, steps) for batch, steps in runs.items()})
            scales = [step["noise_scale"] for step in noisy[: round(reach(target, noisy))] if "noise_scale" in step]
            row(str(target), fewest, *(f"{size:.1f}" for size in (critical, statistics.mean(scales), scales[-1])))


if __name__ == "__main__":
    main()
