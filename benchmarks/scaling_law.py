#!/usr/bin/env python3
"""Checks that `braid fit`, given small runs, predicts a run with 4 times the tokens of their longest within 5%."""

import json
import subprocess
import sys

from harness import header, row
from shakespeare import arguments, open_lab, read_steps

WIDTHS = (16, 32, 64)
LENGTHS = (125, 175, 250, 350, 500)
TOKENS_A_STEP = 16 * 64


def main() -> None:
    with open_lab(arguments(__doc__).parse_args()) as lab:

        def train(width: int, steps: int) -> str:
            overrides = f"model.hidden={width} model.heads={width // 16} train.steps={steps} optimizer.schedule=cosine"
            return str(lab.train(f"width-{width}-steps-{steps}", overrides))

        widest, longer = WIDTHS[-1], 4 * LENGTHS[-1]
        by_tokens = [train(widest, steps) for steps in LENGTHS]
        by_both = by_tokens + [train(width, steps) for width in WIDTHS[:-1] for steps in LENGTHS[::2]]
        actual = read_steps(lab.runs / train(widest, longer))[-1]["val_loss"]

        header("The runs vary", "Runs", "Forecast", "90% interval", "Held-out run", "Error")
        errors = []
        for varied, runs in (("tokens", by_tokens), ("tokens and parameters", by_both)):
            command = [lab.braid, "fit", *runs, "--tokens", str(longer * TOKENS_A_STEP), "--json"]
            fit = subprocess.run(command, capture_output=True, text=True, check=False)
            if fit.returncode:
                row(varied, len(runs), fit.stderr.strip(), "", "", "")
                continue
            loss = json.loads(fit.stdout)["forecast"]["loss"]
            errors.append(loss["value"] / actual - 1)
            interval = f"{loss['low']:.3f} to {loss['high']:.3f}"
            row(varied, len(runs), f"{loss['value']:.3f}", interval, f"{actual:.3f}", f"{errors[-1]:+.1%}")
    if not errors or max(map(abs, errors)) > 0.05:
        sys.exit("there is no forecast, or one is off by more than 5%")


if __name__ == "__main__":
    main()
