#!/usr/bin/env python3
"""Runs Braid and PyTorch in turn on the same workloads, and prints a Markdown table of speed and memory.

PyTorch's figure is the better of eager and compiled. Run it with nothing else on the machine.
"""

import argparse
import json
import sys

from harness import BRAID, HERE, Result, header, median, row, run, run_braid

# PyTorch's mode: its ranks, and Braid's layout.
MODES = {
    "single": (1, ""),
    "ddp": (2, "parallel.data=2 parallel.zero=1"),
    "fsdp": (2, "parallel.data=2 parallel.zero=3"),
    "tp": (2, "parallel.tensor=2"),
    "pp": (2, "parallel.pipeline=2"),
}


def run_torch(workload: str, mode: str, *options: str) -> Result:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={MODES[mode][0]}"]
    line = json.loads(run([*launcher, str(HERE / "torch_peer.py"), workload, mode, *options]).splitlines()[-1])
    return Result(line["tokens_per_s"], line["peak_rss_mib"])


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=["small", "medium"])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--rounds", type=int, default=1, help="alternating runs to take the median of")
    parser.add_argument("--braid", default=BRAID)
    args = parser.parse_args()
    compare_speed(args.braid, args.workloads, args.modes, args.rounds)


if __name__ == "__main__":
    main()
