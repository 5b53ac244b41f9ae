#!/usr/bin/env python3
"""Times a blocking all-reduce of fp32 on two ranks in Braid, gloo and Open MPI, in turn."""

import argparse
import statistics
import sys

from harness import HERE, header, row, run, torchrun

CALLS = {8: 1000, 2**20: 300, 2**23: 50, 2**26: 15}  # by bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="alternating runs to take the median of")
    args = parser.parse_args()
    programs = HERE.parent / "build/bin"
    sizes = [str(number) for pair in CALLS.items() for number in pair]
    mpirun = ["mpirun", "--allow-run-as-root", "-np", "2", sys.executable, str(HERE / "all_reduce_peer.py")]
    turns = [
        (
            run([str(programs / "braidrun"), "--nproc-per-node=2", str(programs / "all_reduce"), *sizes]).split(),
            torchrun(2, "all_reduce_peer.py", "gloo", *sizes).split(),
            run([*mpirun, "mpi", *sizes]).split(),
        )
        for _ in range(args.rounds)
    ]
    header("Bytes", "Braid, µs", "gloo, µs", "Open MPI, µs", "Braid over gloo", "Over Open MPI")
    for index, size in enumerate(CALLS):
        ours, gloo, mpi = (
            statistics.median(1e6 * float(seconds[index]) for seconds in side) for side in zip(*turns, strict=True)
        )
        row(float(size), ours, gloo, mpi, f"{ours / gloo:.2f}", f"{ours / mpi:.2f}")


if __name__ == "__main__":
    main()
