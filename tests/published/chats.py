#!/usr/bin/env python3
"""Compares `braid data` with Transformers' apply_chat_template, on every template below a folder.

    chats.py BRAID FOLDER [--show]

The ids must be equal. The loss must cover each text tagged OUT that the template writes, and none tagged IN, no header,
and it must end on an added token. A chat that Transformers cannot render, or of which it loses the text, is left out.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import tokenizers
import transformers

MARKER = r"<\|[\w/]+\|?>|<\w+\|>|<\uff5c[^\uff5c]+\uff5c>|\[/?[A-Z_]{3,}\]|<(?:start|end)_of_\w+>|</assistant>"
SCHEMA = {"type": "object", "properties": {"bed": {"type": "integer", "description": "From 1."}}, "required": ["bed"]}
TOOLS = [{"type": "function", "function": {"name": "water", "description": "A <valve> & so on.", "parameters": SCHEMA}}]


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def calls(content, *numbers, **more):
    function = {"name": "water"}
    made = [
        {"id": f"call{n:05}", "type": "function", "function": function | {"arguments": {"bed": f"OUT{n}"}}}
        for n in numbers
    ]
    return turn("assistant", content, tool_calls=made, **more)


def result(number):
    return turn("tool", f"IN{number}", name="water", tool_call_id=f"call{number:05}")


def thought(number):
    return dict.fromkeys(("reasoning_content", "thinking"), f"OUT{number} It is cold.")


QUESTION = turn("user", "IN1 Which tree?")
ANSWER = turn("assistant", "OUT1 A spruce.")
ROUNDS = [QUESTION, ANSWER | thought(2), turn("user", "IN2 Why?"), turn("assistant", "OUT3 Frost.", **thought(4))]
CHATS = [
    {"messages": [QUESTION, ANSWER]},
    {
        "messages": [
            turn("system", "IN0 Be brief."),
            turn("user", " IN1 Ça va? 你好\n"),
            turn("assistant", "OUT1 Oui. "),
        ]
    },
    {"messages": [QUESTION, ANSWER, turn("user", "IN2 {{ 1 }} OUT1 A spruce."), turn("assistant", 'OUT2 "\\"')]},
    {"messages": ROUNDS},
    {"messages": ROUNDS, "chat_template_kwargs": {"enable_thinking": True}},
    {"messages": [QUESTION, ANSWER], "chat_template_kwargs": {"enable_thinking": False}},
    {"messages": [QUESTION, turn("assistant", "<think>\nOUT1 Hm.\n</think>\n\nOUT2 Fir.")]},
    {"tools": TOOLS, "messages": [QUESTION, calls("", 2)]},
    {"tools": TOOLS, "messages": [QUESTION, calls("", 2, **thought(3)), result(2), calls("", 4), result(4), ANSWER]},
    {"tools": TOOLS, "messages": [QUESTION, calls("OUT5 So.", 2, 3), result(2), result(3), ANSWER]},
]


def write_model(folder, template):
    """A byte-level tokenizer with the template's markers as special tokens, and a model's shape."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(["<s>", "</s>", *sorted(set(re.findall(MARKER, template)))])
    names = {"bos_token": "<s>", "eos_token": "</s>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template, **names)
    tokenizer.save_pretrained(folder)
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.LlamaConfig(**shape, vocab_size=len(tokenizer)).save_pretrained(folder)
    return tokenizer


def render(tokenizer, chat):
    arguments = chat.get("chat_template_kwargs", {})
    try:
        text = tokenizer.apply_chat_template(chat["messages"], tools=chat.get("tools"), tokenize=False, **arguments)
    except Exception:
        return None
    return text if "OUT" in text else None


def fault(tokenizer, text, sample):
    ids = tokenizer.encode(text, add_special_tokens=False)
    scored = [at for at, target in enumerate(sample["targets"]) if target >= 0]
    if not scored or sample["targets"][scored[-1]] not in tokenizer.added_tokens_decoder:
        return "the loss does not end on an added token"
    end = scored[-1] + 1
    ids.append(sample["targets"][end - 1])  # where the template leaves the last turn open
    if sample["inputs"][:end] != ids[:end] or any(ids[at + 1] != sample["targets"][at] for at in scored):
        return f"other ids: {tokenizer.decode(sample['inputs'][:end])!r}, not {text!r}"
    counted = tokenizer.decode([ids[at + 1] for at in scored])
    if "--show" in sys.argv:
        print(
            "   ",
            repr("".join(("¦" if at - 1 not in scored else "") + tokenizer.decode([ids[at + 1]]) for at in scored)),
        )
    has_header = re.search(r"(?<!/)assistant|<start_of_turn>", counted.partition("OUT")[0], re.IGNORECASE)
    if has_header or re.search(r"IN\d", counted) or any(counted.count(tag) != 1 for tag in re.findall(r"OUT\d", text)):
        return f"the loss counts {counted!r}"
    return None


def check(braid, folder, tokenizer, chat):
    if (text := render(tokenizer, chat)) is None:
        return None
    (folder / "chat.jsonl").write_text(json.dumps(chat) + "\n")
    data = {"train": "chat.jsonl", "seq_len": len(text.encode()) + 1, "unrendered": "drop"}
    config = {"model": {"from": ".", "init": "random"}, "data": data, "train": {"steps": 1, "global_batch": 1}}
    (folder / "run.yaml").write_text(json.dumps(config | {"output": "out"}))
    command = [braid, "data", folder / "run.yaml", "--json", "--samples", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    return done.stderr.strip() if done.returncode else fault(tokenizer, text, json.loads(done.stdout))


def main():
    templates = sorted(Path(sys.argv[2]).rglob("*.jinja"))
    failed = 0
    for path in templates:
        if "--show" in sys.argv:
            print(path.stem)
        with tempfile.TemporaryDirectory() as name:
            tokenizer = write_model(Path(name), path.read_text())
            faults = [(number, check(sys.argv[1], Path(name), tokenizer, chat)) for number, chat in enumerate(CHATS)]
        for number, why in faults:
            if why:
                print(f"{path.stem}, chat {number}: {why}")
        failed += any(why for _, why in faults)
    print(f"{len(templates) - failed} templates passed, {failed} failed")
    return 1 if failed or not templates else 0


if __name__ == "__main__":
    sys.exit(main())
