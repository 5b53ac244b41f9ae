#!/usr/bin/env python3
"""Shows how the time and memory of tokenizing grow with the corpus, which is a text repeated to each size."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import BRAID, header, path_of, row


def measure(command: list[str]) -> tuple[float, float, float]:
    """Seconds on the clock and on the processors, and the peak RSS in MiB."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file of about 1 MB, with blank lines between paragraphs")
    parser.add_argument("tokenizer", help="a tokenizer.json")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 300, 1000])
    arguments = parser.parse_args()
    text = arguments.text.read_text(encoding="utf-8")
    records = "".join(json.dumps({"text": paragraph}) + "\n" for paragraph in text.split("\n\n"))

    header("Input", "MB", "Seconds", "MB/s", "Processor seconds a GB", "Peak RSS, MiB")
    for name, content, packing in (("one text", text, "stream"), ("packed records", records, "documents")):
        block = content.encode()
        for megabytes in arguments.megabytes:
            with tempfile.TemporaryDirectory() as folder:
                with Path(folder, "corpus").open("wb") as corpus:
                    size = sum(corpus.write(block) for _ in range(round(megabytes * 1e6 / len(block)))) / 1e6
                data = [f"data.train={corpus.name}", f"data.tokenizer={arguments.tokenizer}", f"data.packing={packing}"]
                command = [BRAID, "data", str(path_of("small")), f"output={folder}/run", "model.vocab=null", *data]
                seconds, busy, memory = measure(command)
            row(name, size, f"{seconds:.1f}", f"{size / seconds:.1f}", 1000 * busy / size, memory)


if __name__ == "__main__":
    main()
