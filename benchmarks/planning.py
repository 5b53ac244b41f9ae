#!/usr/bin/env python3
"""Compares plans with real runs, and times the planner. Run it after scripts/build, on an idle machine."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import BRAID, HERE, header, path_of, row, run, run_braid

CONFIGS = HERE.parent / "configs"
H100 = str(CONFIGS / "clusters/h100.yaml")
LAYOUTS = (
    "parallel.data=1",
    "parallel.data=2 parallel.zero=1",
    "parallel.data=2 parallel.zero=3",
    "parallel.tensor=2",
    "parallel.pipeline=2",
)


def plan(braid: str, *arguments: str) -> Any:
    return json.loads(run([braid, "plan", str(path_of("medium")), "--json", *arguments]))


def accuracy(args: argparse.Namespace) -> None:
    """`medium` in each layout and in the search's choice, in turns, after one calibration."""
    with tempfile.TemporaryDirectory() as folder:
        cluster = str(Path(folder, "cluster.yaml"))
        run([args.braid, "doctor", "--quick", "--write-cluster", cluster])
        print(Path(cluster).read_text(), file=sys.stderr)
        chosen = " ".join(plan(args.braid, "--cluster", cluster, "--search", "--top", "1")["layout"])
        plans = {layout: plan(args.braid, "--cluster", cluster, *layout.split()) for layout in (*LAYOUTS, chosen)}
    print(f"The search chose {chosen}\n")
    turns = [[run_braid(args.braid, "medium", f"{each} train.steps=2") for each in plans] for _ in range(args.rounds)]

    header("Layout", "Predicted step, s", "Measured", "Range", "Error", "Planned host memory, MiB", "Peak RSS", "Error")
    for (layout, planned), results in zip(plans.items(), zip(*turns, strict=True), strict=True):
        steps = [planned["step_s"] * planned["tokens_per_s"] / result.tokens_per_s for result in results]
        step = statistics.median(steps)
        host = max(rank["host_bytes"] for rank in planned["ranks"]) / 2**20
        rss = max(result.peak_rss_mib for result in results)
        times = (f"{planned['step_s']:.2f}", f"{step:.2f}", f"{min(steps):.2f} to {max(steps):.2f}")
        name = "the search's choice" if layout == chosen else f"`{layout}`"
        row(name, *times, f"{planned['step_s'] / step - 1:+.1%}", host, rss, f"{host / rss - 1:+.1%}")


def speed(args: argparse.Namespace) -> None:
    header("Task", "Seconds", "Peak RSS, MiB")
    for task, config, flags in (
        ("Planning Llama 405B on 16,384 GPUs", "llama-405b.yaml", ["--ranks", "16384"]),
        ("Searching Llama 70B on 512", "llama-70b.yaml", ["--search"]),
    ):
        start = time.monotonic()
        command = [args.braid, "plan", str(CONFIGS / config), "--cluster", H100, *flags]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit(f"{' '.join(command)} failed")
        row(task, f"{time.monotonic() - start:.1f}", usage.ru_maxrss / 1024)


def main() -> None:
    measurements = {function.__name__: function for function in (accuracy, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("--rounds", type=int, default=2, help="alternating runs to take the median of")
    parser.add_argument("--braid", default=BRAID)
    args = parser.parse_args()
    measurements[args.measurement](args)


if __name__ == "__main__":
    main()
