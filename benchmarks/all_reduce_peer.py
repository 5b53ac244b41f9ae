#!/usr/bin/env python3
"""The other side of all_reduce.py: `all_reduce_peer.py gloo|mpi BYTES CALLS ...`, under that library's launcher."""

import functools
import os
import statistics
import sys
import time
from collections.abc import Callable

import numpy

Call = Callable[[], object]


def gloo() -> tuple[int, Callable[[int], Call]]:
    """The rank, and what makes a call that sums so many floats in place."""
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    return dist.get_rank(), lambda count: functools.partial(dist.all_reduce, torch.zeros(count))


def mpi() -> tuple[int, Callable[[int], Call]]:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    return world.rank, lambda count: functools.partial(world.Allreduce, MPI.IN_PLACE, numpy.full(count, 0, "f"))


def seconds_of(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    library, *numbers = sys.argv[1:]
    rank, prepare = {"gloo": gloo, "mpi": mpi}[library]()
    for size, calls in zip(numbers[::2], numbers[1::2], strict=True):
        call = prepare(int(size) // 4)
        seconds = statistics.median(seconds_of(call) for _ in range(int(calls)))
        if rank == 0:
            print(seconds, flush=True)
    if library == "gloo":
        prepare(1)()
        os._exit(0)  # an orderly shutdown of gloo can hang


if __name__ == "__main__":
    main()
