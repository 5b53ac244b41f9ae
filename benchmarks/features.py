#!/usr/bin/env python3
"""Measures what Braid's options cost and save. Run it after scripts/build, with nothing else on the machine."""

import argparse
import statistics

from harness import BRAID, alternate, header, row, run_braid

# A model of next to nothing, which leaves the program, its libraries and its transports.
IDLE = "model.hidden=16 model.layers=1 model.ffn=16 model.vocab=16 data.seq_len=2"


def zero(args: argparse.Namespace) -> None:
    header("ZeRO", "Peak RSS, MiB", "An idle rank's", "`peak_bytes`, MiB", "RSS less idle, over that")
    for stage in range(4):
        layout = f"parallel.data=4 parallel.zero={stage} train.steps=2"
        busy, idle = (run_braid(args.braid, "medium", f"{layout} {model}") for model in ("", IDLE))
        ratio = (busy.peak_rss_mib - idle.peak_rss_mib) / busy.peak_mib
        row(stage, busy.peak_rss_mib, idle.peak_rss_mib, busy.peak_mib, f"{ratio:.3f}")


def reproducible(args: argparse.Namespace) -> None:
    header("Layout", "Tokens/s", "Reproducible", "Cost in time")
    for layout in ("parallel.data=1", "parallel.data=2 parallel.zero=1", "parallel.data=2 parallel.zero=3"):
        variants = [f"{layout} train.reproducible={mode}" for mode in ("false", "true")]
        plain, exact = (result.tokens_per_s for result in alternate(args.braid, "medium", variants, args.rounds))
        row(f"`{layout}`", plain, exact, f"{plain / exact - 1:.1%}")


def offload(args: argparse.Namespace) -> None:
    header("Tokens/s", "Peak RSS, MiB", "`peak_bytes`, MiB", "On disk, MiB")
    result = run_braid(args.braid, "billion", "")
    row(f"{result.tokens_per_s:.1f}", result.peak_rss_mib, result.peak_mib, result.offloaded_mib)


def saving(args: argparse.Namespace) -> None:
    header("Layout", "Blocking, ms", "In the background, ms", "Ratio", "The first in the background, ms")
    settings = "checkpoint.enabled=true checkpoint.every=3 train.steps=16 train.global_batch=2"
    for layout in ("parallel.data=1", "parallel.data=2 parallel.zero=3"):
        blocking, background = (
            [1000 * s for s in run_braid(args.braid, "medium", f"{settings} {layout} {mode}").save_s[:-1]]
            for mode in ("checkpoint.background=false", "checkpoint.background=true")
        )
        whole, stall = statistics.median(blocking), statistics.median(background)
        row(f"`{layout}`", whole, stall, f"{stall / whole:.2f}", background[0])


def main() -> None:
    measurements = {function.__name__: function for function in (zero, reproducible, offload, saving)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("--rounds", type=int, default=1, help="alternating runs to take the median of")
    parser.add_argument("--braid", default=BRAID)
    args = parser.parse_args()
    measurements[args.measurement](args)


if __name__ == "__main__":
    main()
