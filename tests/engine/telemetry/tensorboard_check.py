#!/usr/bin/env python3
"""Has TensorBoard read a run that goes back to an earlier checkpoint, and compares its scalars with metrics.jsonl.

tensorboard_check.py BRAID
"""

import json
import shutil
import struct
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

CONFIG = Path(__file__).parents[2] / "fixtures/tiny.yaml"
TAGS = {
    "train/loss": "loss",
    "train/grad_norm": "grad_norm",
    "train/lr": "lr",
    "validation/loss": "val_loss",
    "speed/step_s": "step_s",
    "speed/tokens_per_s": "tokens_per_s",
    "speed/mfu": "mfu",
    "speed/save_s": "save_s",
}

Scalars = dict[str, list[tuple[int, float]]]


def train(run: Path, steps: int) -> None:
    settings = ["train.device=cpu", "data.validation=synthetic", "train.eval_every=50", "checkpoint.every=80"]
    subprocess.run([sys.argv[1], "train", CONFIG, f"output={run}", f"train.steps={steps}", *settings], check=True)


def expected(run: Path) -> Scalars:
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    lines.insert(0, {"step": 0, "val_loss": lines[0]["baseline_val_loss"]})
    return {
        tag: [(line["step"], struct.unpack("f", struct.pack("f", line[key]))[0]) for line in lines if key in line]
        for tag, key in TAGS.items()
    }


@contextmanager
def server(run: Path, fast: bool) -> Iterator[str]:
    """Starts TensorBoard with its Rust or its Python reader, and yields its address."""
    flags = ["--host=127.0.0.1", "--port=0", "--reload_interval=1", f"--load_fast={str(fast).lower()}"]
    command = [sys.executable, "-m", "tensorboard.main", f"--logdir={run}", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            yield next(word for line in process.stderr for word in line.split() if word.startswith("http://127."))
        finally:
            process.terminate()


def await_scalars(address: str, wanted: Scalars) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    served: Scalars = {}
    deadline = time.monotonic() + 60
    while served != wanted:
        assert time.monotonic() < deadline, f"these differ: {[tag for tag in TAGS if served.get(tag) != wanted[tag]]}"
        time.sleep(0.5)
        for tag in TAGS:
            try:
                with opener.open(f"{address}data/plugin/scalars/scalars?run=tensorboard&tag={tag}") as reply:
                    served[tag] = [(step, value) for _, step, value in json.load(reply)]
            except urllib.error.HTTPError:  # it has yet to read the tag
                break


def main() -> None:
    for fast in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            run = Path(folder) / "run"
            train(run, 160)
            with server(run, fast) as address:
                await_scalars(address, expected(run))
                shutil.rmtree(run / "checkpoints/step-160")
                train(run, 200)
                await_scalars(address, expected(run))

            files = EventAccumulator(str(run / "tensorboard"), purge_orphaned_data=False).Reload()
            assert {tag: [(event.step, event.value) for event in files.Scalars(tag)] for tag in TAGS} == expected(run)
            assert [event.step for event in files.Scalars("train/loss")] == list(range(1, 201))


if __name__ == "__main__":
    main()
