#!/usr/bin/env python3
"""Has Hugging Face's `datasets` save records in each of its ways, and requires the samples of plain JSON Lines.

datasets_check.py BRAID
"""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import datasets

TESTS = Path(__file__).parents[1]
COUNT = 1200  # more than a batch of `datasets`
TEXTS = ['Say "hi"; then, go.', "Zwölf\n\tZeilen \\ / 🙂", " 007", "null", "[1, 2]"]


def chat(number):
    turns = [{"role": "system", "content": "Be brief."}] if number % 3 == 0 else []
    for turn in range(1 + number % 2):
        turns.append({"role": "user", "content": f"{number}: {TEXTS[(number + turn) % 5]}"})
        turns.append({"role": "assistant", "content": TEXTS[number % 5]})
    return {"id": number, "messages": turns, "score": {"mean": number / 7}}


def completion(number):
    return {"prompt": f"{number}: {TEXTS[number % 5]}", "completion": TEXTS[number % 4], "id": number}


def write_snapshot(folder, data):
    """As the hub's client leaves a repository from push_to_hub() in its cache."""
    snapshot = folder / "snapshots/0123abc"
    (snapshot / "data").mkdir(parents=True)
    (folder / "blobs").mkdir()
    for shard in range(3):
        data.shard(3, shard, contiguous=True).to_parquet(snapshot / f"data/train-0000{shard}-of-00003.parquet")
    data.select(range(5)).to_parquet(snapshot / "data/test-00000-of-00001.parquet")
    (snapshot / "README.md").write_text("---\nlicense: mit\n---\n")
    (snapshot / ".gitattributes").write_text("*.parquet filter=lfs\n")
    for file in [path for path in snapshot.rglob("*") if path.is_file()]:
        file.symlink_to(file.rename(folder / "blobs" / hashlib.sha256(file.read_bytes()).hexdigest()))
    return snapshot


def save_in_each_way(folder, data):
    """Yields each path once it is written."""
    ways = {
        "lines.jsonl": data.to_json,
        "lines.jsonl.gz": data.to_json,
        "array.json": lambda path: data.to_json(path, lines=False, batch_size=COUNT),
        "indented.json": lambda path: data.to_json(path, lines=False, batch_size=COUNT, indent=2, force_ascii=False),
        "snappy.parquet": data.to_parquet,
        "small-groups.parquet": lambda path: data.to_parquet(path, batch_size=100),
        "pandas.parquet": lambda path: data.to_pandas().to_parquet(path, compression="zstd", index=True),
        "table.feather": lambda path: data.to_pandas().to_feather(path, chunksize=500),
        "saved": data.save_to_disk,
        "shards": lambda path: data.save_to_disk(path, num_shards=4),
        "splits": datasets.DatasetDict(test=data.select(range(5)), train=data).save_to_disk,
        "table.csv": data.to_csv,
        "table.tsv": lambda path: data.to_csv(path, sep="\t", index=True),
    }
    for name, save in ways.items():
        save(str(folder / name))
        yield folder / name

    used = shutil.copytree(folder / "saved", folder / "saved-twice-and-mapped")
    data.save_to_disk(used, num_shards=2)
    datasets.load_from_disk(used).map(lambda row: {"id": 0})
    yield used
    yield write_snapshot(folder / "hub", data)


def samples(braid, tokenizer, source):
    keys = [f"train={source}", f"tokenizer={tokenizer}", "chat_template=chatml", "eos_token=<|im_end|>"]
    keys += ["seq_len=512", "shuffle=false", "validation=null"]
    command = [braid, "data", TESTS / "fixtures/tiny.yaml", "--json", "--samples", str(COUNT), "model.vocab=null"]
    done = subprocess.run([*command, *(f"data.{key}" for key in keys)], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def main():
    datasets.disable_progress_bars()
    braid = sys.argv[1]
    tokenizer = TESTS / "fixtures/tokenizers/bytes.json"
    chats = [chat(number) for number in range(COUNT)]
    completions = [completion(number) for number in range(COUNT)]
    as_json = datasets.Dataset.from_list(chats).features | {"messages": datasets.List(datasets.Json())}
    for records, features in ((chats, None), (chats, datasets.Features(as_json)), (completions, None)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "plain.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
            expected = samples(braid, tokenizer, folder / "plain.jsonl")
            assert len(set(expected.splitlines())) > 20
            for path in save_in_each_way(folder, datasets.Dataset.from_list(records, features=features)):
                assert samples(braid, tokenizer, path) == expected, f"{path} gives other samples"
                print(f"{path.relative_to(folder)} gives the same samples")


if __name__ == "__main__":
    main()
