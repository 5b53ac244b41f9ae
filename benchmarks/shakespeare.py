"""Trains shakespeare.yaml's model for the benchmarks that measure losses."""

import argparse
import itertools
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import BRAID, path_of, run

Step = dict[str, float]


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("text", type=Path, help="Tiny Shakespeare")
    parser.add_argument("--runs", type=Path, help="keep the runs in this folder, and reuse those that are there")
    parser.add_argument("--braid", default=BRAID)
    return parser


def read_steps(folder: Path) -> list[Step]:
    """The whole lines so far."""
    metrics = folder / "metrics.jsonl"
    return [json.loads(line) for line in metrics.read_text().split("\n")[:-1]] if metrics.exists() else []


def steps_to(loss: float, steps: list[Step]) -> float | None:
    """Where the validation loss first gets there, on a straight line between two evaluations."""
    curve = [(step["step"], step["val_loss"]) for step in steps if step.get("val_loss") is not None]
    for (before, higher), (after, lower) in itertools.pairwise([(0, steps[0]["loss"]), *curve]):
        if lower <= loss:
            return before + (after - before) * (higher - loss) / (higher - lower)
    return None


@dataclass(frozen=True)
class Lab:
    braid: str
    text: Path
    runs: Path

    def command(self, name: str, overrides: str) -> list[str]:
        settings = [f"data.train={self.text}", f"data.cache_dir={self.runs / 'cache'}", f"output={self.runs / name}"]
        return [self.braid, "train", str(path_of("shakespeare")), *settings, *overrides.split()]

    def has(self, name: str) -> bool:
        return (self.runs / name / "summary.json").exists()

    def train(self, name: str, overrides: str) -> Path:
        if not self.has(name):
            run(self.command(name, overrides))
        return self.runs / name


@contextmanager
def open_lab(args: argparse.Namespace) -> Iterator[Lab]:
    with tempfile.TemporaryDirectory() as scratch:
        yield Lab(args.braid, args.text.resolve(), (args.runs or Path(scratch)).resolve())
