#!/usr/bin/env python3
"""Trains and exports small models, and asks Transformers 4 and 5 whether each is the model that was trained.

    exports.py BRAID [BASE]

BASE is a folder with a base model's configuration and tokenizer, which can spell ChatML. Without weights, it starts
from random ones. By default it is SmolLM2, with its chat template and stop token removed. $TRANSFORMERS_4 names a
folder with that version's packages.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PAIRS = [("What is 17 + 25?", "It is 42."), ("Name a café drink.", "Mocha, I'd say.")]
FAMILIES = ["gpt2", "mistral", "qwen2", "qwen3"]
TEXT = "In 2024, 35 cafés' <menus> had 1234 lines.\n\n  Done . "


def braid(*arguments):
    done = subprocess.run([BRAID, *map(str, arguments)], capture_output=True, timeout=3600, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode(errors="replace")


def download(name, *files):
    from huggingface_hub import hf_hub_download

    folder = Path(name.split("/")[1])
    folder.mkdir()
    for file in files:
        shutil.copy(hf_hub_download(name, file), folder)
    return folder


def edit(file, **changes):
    settings = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({key: value for key, value in settings.items() if value is not None}))


def smollm2_as_a_base_model():
    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    folder = download("HuggingFaceTB/SmolLM2-135M-Instruct", *files)
    for name in files[:2]:
        edit(folder / name, eos_token_id=0, pad_token_id=None)
    edit(folder / "tokenizer_config.json", chat_template=None, eos_token="<|endoftext|>", pad_token=None)
    return folder


def documents(settings):
    """The ids of each document that Braid trains on, up to its last target."""
    found = []
    for line in braid("data", *settings, "--json").splitlines():
        sample = json.loads(line)
        starts = [place for place, position in enumerate(sample["positions"]) if position == 0]
        for start, end in zip(starts, [*starts[1:], len(sample["inputs"])], strict=True):
            scored = [place for place in range(start, end) if sample["targets"][place] >= 0]
            if scored:
                found.append([*sample["inputs"][start : scored[-1] + 1], sample["targets"][scored[-1]]])
    return found


def train(name, kind, *settings):
    records = {
        "chat": [{"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]} for q, a in PAIRS],
        "completion": [{"prompt": q + "\n", "completion": a} for q, a in PAIRS],
        "text": [{"text": TEXT}],
    }[kind]
    Path(f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    common = [f"output={name}-run", f"data.train={name}.jsonl", "data.packing=documents", "data.seq_len=160"]
    settings = [*common, "train.global_batch=1", "train.device=cpu", *settings]
    braid("train", *settings)
    braid("export", f"{name}-run", name)
    return {"folder": name, "kind": kind, "documents": documents(settings)}


def train_all(base):
    loads = (base / "model.safetensors").exists()
    learning = ["optimizer.lr=1e-2", "train.steps=100"]
    tuning = [
        f"model.from={base}",
        *(["optimizer.lr=1e-4", "train.steps=12"] if loads else ["model.init=random", *learning]),
    ]
    fresh = ["model.hidden=32", "model.layers=1", "model.heads=2", *learning]
    Path("bare").mkdir()
    bare = shutil.copy(base / "tokenizer.json", "bare")
    eos = json.loads((base / "tokenizer_config.json").read_text())["eos_token"]
    gpt2 = download(
        "openai-community/gpt2", "config.json", "tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"
    )
    chatml_tokens = ["data.chat_template=chatml", 'model.add_tokens=["<|im_start|>", "<|im_end|>"]']
    turns = Path("turns.jinja")
    turns.write_text(
        "{% for m in messages %}{{ '<ask>' ~ m.content ~ '<say>' if m.role == 'user' else m.content ~ eos_token }}"
        "{% endfor %}"
    )
    return [
        train("chat", "chat", *tuning, "data.chat_template=chatml"),
        train("completion", "completion", *tuning),
        train("bare-text", "text", *fresh, f"data.tokenizer={bare}", f"data.eos_token={eos}"),
        train(
            "bare-chat",
            "chat",
            *fresh,
            "model.arch=qwen2",
            f"data.tokenizer={bare}",
            f"data.eos_token={eos}",
            "data.chat_template=chatml",
        ),
        train("added-tokens", "chat", *fresh, f"data.tokenizer={gpt2}", *chatml_tokens),
        train("added-to-base", "chat", *tuning, f"data.chat_template={turns}", 'model.add_tokens=["<ask>", "<say>"]'),
        train("gpt2-text", "text", *fresh, f"data.tokenizer={gpt2}"),
        *(
            train(f"gpt2-in-{arch}", "text", *fresh, f"data.tokenizer={gpt2}", f"model.arch={arch}")
            for arch in FAMILIES
        ),
        train("bytes", "text", *fresh),
    ]


def judge(folder, kind, documents):
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    trusted = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    assert trusted(TEXT)["input_ids"] == tokenizer(TEXT)["input_ids"]
    assert len(tokenizer) <= model.config.vocab_size
    assert model.config.max_position_embeddings >= 160
    generator = transformers.pipeline("text-generation", folder, device="cpu")
    greedy = {"do_sample": False, "max_new_tokens": 80}

    def continued(ids, **options):
        ids = torch.tensor([ids])
        return model.generate(ids, attention_mask=torch.ones_like(ids), **greedy | options)[0].tolist()

    if kind == "text":
        (trained,) = documents
        eos = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
        assert tokenizer(TEXT)["input_ids"] + eos == trained
        assert continued(trained[:4], **({} if eos else {"max_new_tokens": len(trained) - 4})) == trained
        assert generator(TEXT[:8], **greedy)[0]["generated_text"].startswith(TEXT[:40])
    for question, answer in PAIRS if kind != "text" else []:
        if kind == "chat":
            prompt = [{"role": "user", "content": question}]
            ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=True)["input_ids"]
        else:
            prompt = question + "\n"
            ids = tokenizer(prompt)["input_ids"]
        assert continued(ids) in documents, (tokenizer.decode(continued(ids)), continued(ids), documents)
        assert generator(prompt, return_full_text=False, **greedy)[0]["generated_text"] == answer
    print(f"Transformers {transformers.__version__}: {folder} in {model.dtype} is as it was trained", flush=True)


if sys.argv[1] == "--judge":
    for case in json.loads(sys.argv[2]):
        judge(**case)
else:
    BRAID, SELF = Path(sys.argv[1]).resolve(), Path(__file__).resolve()
    given = [Path(base).resolve() for base in sys.argv[2:]]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        cases = json.dumps(train_all(given[0] if given else smollm2_as_a_base_model()))
        for packages in (os.environ["TRANSFORMERS_4"], ""):
            environment = os.environ | {"PYTHONPATH": packages, "HF_MODULES_CACHE": scratch}
            subprocess.run([sys.executable, SELF, "--judge", cases], env=environment, timeout=3600, check=True)
