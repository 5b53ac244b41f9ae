#!/usr/bin/env python3
"""Runs Braid and PyTorch in turn on the same workloads, and prints a Markdown table of speed and memory.

PyTorch's figure is the better of eager and compiled. Run it with nothing else on the machine.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from workload import path_of

HERE = Path(__file__).parent
# PyTorch's mode: its ranks, and Braid's layout.
MODES = {
    "single": (1, ""),
    "ddp": (2, "parallel.data=2 parallel.zero=1"),
    "fsdp": (2, "parallel.data=2 parallel.zero=3"),
    "tp": (2, "parallel.tensor=2"),
    "pp": (2, "parallel.pipeline=2"),
}


@dataclass(frozen=True)
class Result:
    tokens_per_s: float
    peak_rss_mib: float
    peak_mib: float = 0  # Braid's own count


def run(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)} exited {done.returncode}:\n{done.stderr[-3000:]}")
    return done.stdout


def run_braid(braid: str, workload: str, overrides: str) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        run([braid, "train", str(path_of(workload)), f"output={folder}", *overrides.split()])
        steps = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
        ranks = json.loads(Path(folder, "summary.json").read_text())["ranks"]
    return Result(
        statistics.median(step["tokens_per_s"] for step in steps[1:]),
        max(rank["peak_rss_bytes"] for rank in ranks) / 2**20,
        max(rank["peak_bytes"] for rank in ranks) / 2**20,
    )


def run_torch(workload: str, mode: str, *options: str) -> Result:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={MODES[mode][0]}"]
    line = json.loads(run([*launcher, str(HERE / "torch_peer.py"), workload, mode, *options]).splitlines()[-1])
    return Result(line["tokens_per_s"], line["peak_rss_mib"])


def median(results: list[Result]) -> Result:
    return Result(statistics.median(r.tokens_per_s for r in results), max(r.peak_rss_mib for r in results))


def row(*cells: object) -> None:
    print("| " + " | ".join(f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |")
    sys.stdout.flush()


def header(*names: str) -> None:
    row(*names)
    print("|---" * len(names) + "|")


def compare_speed(braid: str, workloads: list[str], modes: list[str], rounds: int) -> None:
    header("Workload", "Mode", "Braid", "PyTorch eager", "compiled", "Ratio", "Braid MiB", "PyTorch MiB")
    for workload in workloads:
        for mode in modes:
            turns = [
                (
                    run_braid(braid, workload, MODES[mode][1]),
                    run_torch(workload, mode),
                    run_torch(workload, mode, "--compile"),
                )
                for _ in range(rounds)
            ]
            ours, eager, compiled = (median(list(side)) for side in zip(*turns, strict=True))
            best = max(eager, compiled, key=lambda result: result.tokens_per_s)
            speeds = (ours.tokens_per_s, eager.tokens_per_s, compiled.tokens_per_s)
            ratio = f"{ours.tokens_per_s / best.tokens_per_s:.2f}×"
            row(workload, mode, *speeds, ratio, ours.peak_rss_mib, float(best.peak_rss_mib))


def compare_stages(braid: str, workloads: list[str]) -> None:
    header("Workload", "ZeRO on 4 replicas", "Peak RSS, MiB", "peak_bytes, MiB")
    for workload in workloads:
        for stage in range(4):
            result = run_braid(braid, workload, f"parallel.data=4 parallel.zero={stage} train.steps=2")
            row(workload, stage, result.peak_rss_mib, result.peak_mib)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=["small", "medium"])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--rounds", type=int, default=1, help="alternating runs to take the median of")
    parser.add_argument("--zero", action="store_true", help="instead, measure Braid's memory at each ZeRO stage")
    parser.add_argument("--braid", default=str(HERE.parent / "build/bin/braid"))
    args = parser.parse_args()
    if args.zero:
        compare_stages(args.braid, args.workloads)
    else:
        compare_speed(args.braid, args.workloads, args.modes, args.rounds)


if __name__ == "__main__":
    main()
