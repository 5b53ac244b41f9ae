#!/usr/bin/env python3
"""Times Braid's tokenizer beside the `tokenizers` library, and on one document of 100 MB and of 1 GB.

Needs tokenizers, and a configured build/. Loading is not timed, and every run starts with empty caches.
"""

import argparse
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import HERE, header, row, run
from tokenizers import Tokenizer

PROGRAM = str(HERE.parent / "build/bin/tokenizer_speed")
REPEATS = 3


def time_braid(threads: int, *arguments: object) -> tuple[float, int, int]:
    """Seconds, the sum of all ids, and the peak resident bytes."""
    seconds, total, peak = run(["env", f"OMP_NUM_THREADS={threads}", PROGRAM, *map(str, arguments)]).split()
    return float(seconds), int(total), int(peak)


def time_library(threads: int, tokenizer_json: Path, documents: list[str]) -> tuple[float, int]:
    """Needs a process of its own, since the library sizes its pool of threads once."""
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    tokenizer = Tokenizer.from_file(str(tokenizer_json))
    seconds, total = 0.0, 0
    for first in range(0, len(documents), 1000):
        start = time.perf_counter()
        batch = tokenizer.encode_batch_fast(documents[first : first + 1000], add_special_tokens=False)
        seconds += time.perf_counter() - start
        total += sum(sum(encoding.ids) for encoding in batch)
    return seconds, total


def compare(threads: int, tokenizer_json: Path, documents: list[str], file: Path) -> None:
    ours, theirs = [], []
    for _ in range(REPEATS):
        with ProcessPoolExecutor(1) as process:
            library_s, library_total = process.submit(time_library, threads, tokenizer_json, documents).result()
        braid_s, braid_total, _ = time_braid(threads, tokenizer_json, file)
        if braid_total != library_total:
            raise SystemExit(f"The ids differ: their sums are {braid_total} and {library_total}.")
        ours.append(file.stat().st_size / braid_s / 1e6)
        theirs.append(file.stat().st_size / library_s / 1e6)
    braid, library = statistics.median(ours), statistics.median(theirs)
    row(threads, f"{braid:.1f}", f"{library:.1f}", f"{braid / library:.1f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer_json", type=Path)
    parser.add_argument("text", type=Path, help="UTF-8, up to 100 MB; it is cut into documents of 100 lines")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--megabytes", type=int, nargs="*", default=[100, 1000])
    options = parser.parse_args()
    run(["cmake", "--build", str(HERE.parent / "build"), "--target", "tokenizer_speed"])

    documents = re.findall(r"(?:[^\n\0]+\n*){1,100}", options.text.read_text(encoding="utf-8"))
    header("Threads", "Braid, MB/s", "Library, MB/s", "Ratio")
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes("\0".join(documents).encode())
        for threads in options.threads:
            compare(threads, options.tokenizer_json, documents, Path(file.name))

    print()
    header("One document, MB", "Seconds", "Peak RSS, MiB")
    size = options.text.stat().st_size
    for megabytes in options.megabytes:
        copies = max(1, round(megabytes * 1e6 / size))
        seconds, _, peak = time_braid(1, options.tokenizer_json, options.text, copies)
        row(copies * size / 1e6, f"{seconds:.1f}", peak / 2**20)


if __name__ == "__main__":
    main()
