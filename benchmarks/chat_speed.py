#!/usr/bin/env python3
"""Times how fast chats are rendered and tokenized, beside Transformers' apply_chat_template on as many processes.

Braid's time is all of `braid data`: it starts, reads the file, finds the loss mask and writes its cache. Transformers
gets the chats in memory, and finds no mask. Needs transformers.
"""

import argparse
import json
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import HERE, header, row, run
from transformers import AutoTokenizer

Chat = list[dict[str, str]]
REPEATS = 3


def make_chats(text: str, count: int) -> list[Chat]:
    """One to four rounds each, with questions of about 200 characters and answers of about 600."""
    draw = random.Random(0)

    def turn(role: str, mean: int) -> dict[str, str]:
        start = draw.randrange(len(text) - 2 * mean)
        return {"role": role, "content": text[start : start + draw.randrange(20, 2 * mean)]}

    rounds = (("user", 200), ("assistant", 600))
    return [[turn(*kind) for kind in rounds * draw.randint(1, 4)] for _ in range(count)]


def time_transformers(model: Path, template: str | None, chats: list[Chat]) -> float:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer = AutoTokenizer.from_pretrained(model)
    start = time.perf_counter()
    for first in range(0, len(chats), 1000):
        tokenizer.apply_chat_template(chats[first : first + 1000], chat_template=template, return_dict=False)
    return time.perf_counter() - start


def time_braid(threads: int, settings: list[str]) -> float:
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:threads]))
    with tempfile.TemporaryDirectory() as output:
        start = time.perf_counter()
        run(["taskset", "-c", cores, str(HERE.parent / "build/bin/braid"), "data", *settings, f"output={output}"])
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with a tokenizer")
    parser.add_argument("text", type=Path, help="UTF-8, from which the messages are cut")
    parser.add_argument("--template", type=Path, help="a Jinja file, instead of the model's")
    parser.add_argument("--chats", type=int, default=20_000)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    chats = make_chats(options.text.read_text(encoding="utf-8"), options.chats)
    template = options.template.read_text(encoding="utf-8") if options.template else None

    header("Threads", "Braid, chats/s", "Transformers, chats/s", "Ratio")
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps({"messages": chat}) + "\n" for chat in chats)
        file.flush()
        settings = ["finetune-smollm2", f"model.from={options.model}", f"data.train={file.name}", "data.seq_len=4096"]
        settings += [f"data.chat_template={options.template}"] if options.template else []
        for threads in options.threads:
            ours, theirs = [], []
            for _ in range(REPEATS):
                with ProcessPoolExecutor(threads) as pool:
                    shares = [chats[index::threads] for index in range(threads)]
                    theirs.append(
                        max(pool.map(time_transformers, [options.model] * threads, [template] * threads, shares))
                    )
                ours.append(time_braid(threads, settings))
            braid, library = len(chats) / statistics.median(ours), len(chats) / statistics.median(theirs)
            row(threads, f"{braid:,.0f}", f"{library:,.0f}", f"{braid / library:.1f}×")


if __name__ == "__main__":
    main()
