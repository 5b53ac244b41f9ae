#!/usr/bin/env python3
"""Measures what follows from more threads, ranks, tokens or steps, and how soon a run starts.

Run it after scripts/build, with nothing else on the machine.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import BRAID, HERE, alternate, header, row, run_braid


def compare_with_first(args: argparse.Namespace, variants: list[str]) -> None:
    header("Layout", "Tokens/s", "Over the first")
    results = alternate(args.braid, args.workload, variants, args.rounds)
    for variant, result in zip(variants, results, strict=True):
        row(f"`{variant}`", result.tokens_per_s, f"{result.tokens_per_s / results[0].tokens_per_s:.2f}")


def threads(args: argparse.Namespace) -> None:
    compare_with_first(args, ["train.threads=1", "train.threads=2"])


def replicas(args: argparse.Namespace) -> None:
    """Two runs at once exchange nothing, so the slower of them shows what the machine allows two replicas."""

    def speed(overrides: str = "") -> float:
        return run_braid(args.braid, args.workload, overrides).tokens_per_s

    def two_runs() -> float:
        with ThreadPoolExecutor(2) as pool:
            return 2 * min(pool.map(speed, ["", ""]))

    turns = [(speed(), two_runs(), speed("parallel.data=2 parallel.zero=1")) for _ in range(args.rounds)]
    medians = [statistics.median(side) for side in zip(*turns, strict=True)]
    header("Layout", "Tokens/s", "Over the first")
    for name, tokens_per_s in zip(("One rank", "Two separate runs at once", "Two replicas"), medians, strict=True):
        row(name, tokens_per_s, f"{tokens_per_s / medians[0]:.2f}")


def ranks(args: argparse.Namespace) -> None:
    layouts = ["parallel.data=2", "parallel.data=8", "parallel.data=2 parallel.tensor=2 parallel.pipeline=2"]
    compare_with_first(args, [f"{layout} parallel.zero=1" for layout in layouts])


def length(args: argparse.Namespace) -> None:
    header("Sequence", "Peak RSS, MiB", "`peak_bytes`, MiB")
    for tokens in (256, 1280, 2560):
        settings = f"data.seq_len={tokens} train.micro_batch=1 train.global_batch=1 train.steps=2"
        result = run_braid(args.braid, args.workload, settings)
        row(float(tokens), result.peak_rss_mib, result.peak_mib)


def steps(args: argparse.Namespace) -> None:
    header("Steps", "Peak RSS, MiB", "The first 20, ms", "The last 20, ms")
    settings = "parallel.data=2 parallel.zero=3 train.global_batch=2 train.micro_batch=1 data.seq_len=64"
    for count in (50, 500):
        result = run_braid(args.braid, args.workload, f"{settings} train.steps={count}")
        times = (f"{1000 * statistics.median(part):.1f}" for part in (result.step_s[:20], result.step_s[-20:]))
        row(count, f"{result.peak_rss_mib:.1f}", *times)


def seconds_to_first_step(braid: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        metrics = Path(folder, "metrics.jsonl")
        command = [braid, "train", str(HERE.parent / "configs/quickstart.yaml"), f"output={folder}", "train.steps=20"]
        begin = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while not (metrics.exists() and metrics.stat().st_size):
                if process.poll() is not None:
                    sys.exit(f"{' '.join(command)} exited {process.returncode} before its first step")
                time.sleep(0.005)
            return time.perf_counter() - begin


def start(args: argparse.Namespace) -> None:
    header("Until step 1 of the quickstart is done, s", "The slowest")
    seconds = [seconds_to_first_step(args.braid) for _ in range(args.rounds)]
    row(f"{statistics.median(seconds):.2f}", f"{max(seconds):.2f}")


def main() -> None:
    measurements = {function.__name__: function for function in (threads, replicas, ranks, length, steps, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", nargs="+", choices=measurements)
    parser.add_argument("--workload", default="small")
    parser.add_argument("--rounds", type=int, default=3, help="alternating runs to take the median of")
    parser.add_argument("--braid", default=BRAID)
    args = parser.parse_args()
    for name in args.measurements:
        measurements[name](args)
        print()


if __name__ == "__main__":
    main()
