#!/usr/bin/env python3
"""Shows how the time and memory of reading records grow with one file of Parquet, of CSV or of a JSON array.

The records are a text's paragraphs, repeated until the file has each size. Writing Parquet needs pyarrow.
"""

import argparse
import csv
import itertools
import json
import multiprocessing
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from corpus_size import measure
from harness import BRAID, header, path_of, row

Record = dict[str, str]


def records_of(text: Path) -> Iterator[Record]:
    """Each has a number, so that Parquet's dictionaries cannot fold the repeats."""
    paragraphs = [part for part in text.read_text(encoding="utf-8").split("\n\n") if part.strip()]
    for number, (prompt, completion) in enumerate(itertools.pairwise(itertools.cycle(paragraphs))):
        yield {"prompt": f"{number}. {prompt}", "completion": f"{number}. {completion}"}


def write_parquet(path: Path, text: Path, size: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    records = records_of(text)
    schema = pa.schema({"prompt": pa.string(), "completion": pa.string()})
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        while file.tell() < size:
            writer.write_table(pa.Table.from_pylist(list(itertools.islice(records, 50_000)), schema))


def write_csv(path: Path, text: Path, size: int) -> None:
    records = records_of(text)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["prompt", "completion"])
        writer.writeheader()
        while file.tell() < size:
            writer.writerows(itertools.islice(records, 1000))


def write_array(path: Path, text: Path, size: int) -> None:
    """All on one line."""
    records = records_of(text)
    with path.open("w", encoding="utf-8") as file:
        file.write(f"[{json.dumps(next(records))}")
        while file.tell() < size:
            file.writelines(f", {json.dumps(record)}" for record in itertools.islice(records, 1000))
        file.write("]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file of about 1 MB, with blank lines between paragraphs")
    parser.add_argument("tokenizer", help="a tokenizer.json")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 300, 1000])
    arguments = parser.parse_args()
    containers = {"Parquet": (write_parquet, "parquet"), "CSV": (write_csv, "csv"), "JSON array": (write_array, "json")}

    header("Container", "MB", "Seconds", "MB/s", "Processor seconds a GB", "Peak RSS, MiB")
    for name, (write, extension) in containers.items():
        for megabytes in arguments.megabytes:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"records.{extension}")
                # A child's peak RSS starts at its parent's, so this process must stay small.
                writer = multiprocessing.Process(target=write, args=(path, arguments.text, megabytes * 10**6))
                writer.start()
                writer.join()
                if writer.exitcode:
                    sys.exit(f"{path} could not be written")
                size = path.stat().st_size / 1e6
                data = [f"data.train={path}", f"data.tokenizer={arguments.tokenizer}", "data.overlong=truncate"]
                command = [BRAID, "data", str(path_of("small")), f"output={folder}/run", "model.vocab=null", *data]
                seconds, busy, memory = measure(command)
            row(name, size, f"{seconds:.1f}", f"{size / seconds:.1f}", 1000 * busy / size, memory)


if __name__ == "__main__":
    main()
