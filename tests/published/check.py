#!/usr/bin/env python3
"""Compares Braid with Transformers on a published model, which it downloads.

    check.py BRAID MODEL

The loss is compared on all of the file that $BRAID_TEXT names, or else on a page of the manual. Sampling and
fine-tuning take its first 8,000 characters.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download

ROOT = Path(__file__).parents[2]
BRAID, NAME = sys.argv[1:]
MODEL = snapshot_download(NAME, allow_patterns=["*.json", "*.txt", "*.jinja", "model*.safetensors"])
WHOLE_TEXT = Path(os.environ.get("BRAID_TEXT", ROOT / "docs/architecture.md")).read_text()
TEXT = WHOLE_TEXT[:8000]
LENGTH = 256
CHATS = [
    [{"role": "user", "content": "What is a pipeline?"}, {"role": "assistant", "content": " Stages 🙂\nin a row."}],
    [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "你好"},
        {"role": "assistant", "content": "Hello."},
        {"role": "user", "content": "Again"},
        {"role": "assistant", "content": "Hello again."},
    ],
]

# AutoTokenizer would rebuild the pipeline from its class, and drop the step of SmolLM2 that splits digits.
tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(MODEL)
tokenizer.eos_token = transformers.AutoTokenizer.from_pretrained(MODEL).eos_token
model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
torch.set_grad_enabled(False)
transformers.logging.set_verbosity_error()


def braid(*arguments):
    done = subprocess.run([BRAID, *map(str, arguments)], capture_output=True, timeout=7200, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode(errors="replace")


def write(name, text):
    Path(name).write_text(text)
    return name


def ids_of(text):
    return [*tokenizer(text)["input_ids"], tokenizer.eos_token_id]


def loss_of(network, text):
    ids = torch.tensor(ids_of(text))
    total = 0.0
    for first in range(0, len(ids) - 1, LENGTH):
        window = ids[first : first + LENGTH + 1]
        logits = network(window[None, :-1]).logits[0]
        total += torch.nn.functional.cross_entropy(logits, window[1:], reduction="sum").item()
    return total / (len(ids) - 1), len(ids) - 1


def score(folder, file, *layout):
    settings = [f"data.validation={file}", f"data.seq_len={LENGTH}", "train.device=cpu", *layout]
    return json.loads(braid("eval", folder, *settings))


def token_ids():
    texts = {
        "prose": WHOLE_TEXT,
        "code": (ROOT / "parallel/pipeline/executor.cpp").read_text() + "\tif x:\n\t\treturn  1e-4\n",
        "emoji": "👩‍👩‍👧‍👦 families, 🇯🇵 flags, 👍🏽 and ❤️‍🔥; I'd've ½ a café's\u00a0café.",
        "cjk": "流水线并行。パイプライン並列、123ばん。파이프라인 병렬 처리",
    }
    for kind, text in texts.items():
        braid("tokenize", write(f"{kind}.txt", text), "--tokenizer", MODEL, "--out", kind)
        assert np.fromfile(f"{kind}.bin", np.uint16).tolist() == ids_of(text), kind
    print("token ids are equal")


def losses():
    expected, tokens = loss_of(model, WHOLE_TEXT)
    for layout in ([], ["parallel.tensor=2", "parallel.pipeline=2"]):
        ours = score(MODEL, write("text.txt", WHOLE_TEXT), *layout)
        print(f"loss {ours['loss']:.6f} on {tokens} tokens is off by {abs(ours['loss'] - expected):.1e}", *layout)
        assert ours["tokens"] == tokens
        assert abs(ours["loss"] - expected) < 1e-4


def chat_samples():
    for chat in CHATS:
        file = write("chat.jsonl", json.dumps({"messages": chat}))
        settings = {"model": {"from": MODEL}, "data": {"train": file, "seq_len": LENGTH}, "optimizer": {"lr": 0}}
        config = write("chat.json", json.dumps(settings | {"train": {"steps": 1, "global_batch": 1}}))
        sample = json.loads(braid("data", config, "--json", "--samples", 1))
        expected = tokenizer.apply_chat_template(chat, return_dict=True)["input_ids"]
        scored = [place for place, target in enumerate(sample["targets"]) if target >= 0]
        assert sample["inputs"][: scored[-1] + 1] == expected[: scored[-1] + 1]
        answers = "".join(turn["content"] + tokenizer.eos_token for turn in chat if turn["role"] == "assistant")
        assert tokenizer.decode([sample["targets"][place] for place in scored]) == answers
    print("chat samples are equal")


def greedy_samples():
    def continued(ids):
        ids = torch.tensor([ids])
        out = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=40)
        return tokenizer.decode(out[0, ids.shape[1] :], skip_special_tokens=True, clean_up_tokenization_spaces=False)

    sample = ["sample", MODEL, "train.device=cpu", "--temperature", 0, "--max-tokens", 40, "--prompt"]
    for prompt in ("The capital of France is", TEXT[:600]):
        assert braid(*sample, prompt) == prompt + continued(tokenizer(prompt)["input_ids"]) + "\n"
    if tokenizer.chat_template:
        ids = tokenizer.apply_chat_template(CHATS[0][:1], add_generation_prompt=True, return_dict=True)["input_ids"]
        assert braid(*sample, CHATS[0][0]["content"], "--chat") == continued(ids) + "\n"
    print("greedy samples are equal")


def fine_tuning():
    config = ROOT / "configs" / ("finetune-smollm2.yaml" if tokenizer.chat_template else "finetune-gpt2.yaml")
    held_out = TEXT[6000:]
    braid(
        *("train", config, f"model.from={MODEL}", "output=run", "train.device=cpu", f"data.seq_len={LENGTH}"),
        *(f"data.train={write('train.txt', TEXT[:6000])}", f"data.validation={write('held.txt', held_out)}"),
        *("train.epochs=1", "train.global_batch=1", "train.micro_batch=1", "optimizer.warmup_steps=0"),
        "data.packing=stream",
    )
    braid("export", "run", "tuned", "--dtype", "fp32")
    ours = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])["val_loss"]
    before, _ = loss_of(model, held_out)
    after, _ = loss_of(transformers.AutoModelForCausalLM.from_pretrained("tuned").eval(), held_out)
    print(f"fine-tuning takes the validation loss from {before:.4f} to {after:.4f}")
    assert after < before
    assert abs(ours - after) < 1e-4
    assert transformers.AutoTokenizer.from_pretrained("tuned")(TEXT)["input_ids"] == tokenizer(TEXT)["input_ids"]


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    for check in (token_ids, losses, *([chat_samples] if tokenizer.chat_template else []), greedy_samples, fine_tuning):
        check()
