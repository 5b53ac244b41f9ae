#!/usr/bin/env python3
"""Trains two replicas over slow links with each of the sync methods, and checks the targets. It needs root.

Losses do not depend on the link, so they come from runs without one. Shorter runs on each link give the times. Whole
runs to the target loss then confirm those, for synchronous training and for the best method.
"""

import json
import math
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import header, row, run
from links import Link, machines
from shakespeare import Lab, arguments, open_lab, read_steps, steps_to

TARGET_LOSS = 2.0
EVAL_EVERY = 50
FREE, NARROW, DISTANT = Link("free"), Link("20 Mbit/s", mbit_per_s=20), Link("40 ms", delay_ms=40)
SGD = "optimizer.name=sgd optimizer.lr=0.2 optimizer.weight_decay=0"


@dataclass(frozen=True)
class Method:
    name: str
    settings: str = ""
    period: int = 1
    delay: int = 0
    warmup_steps: int = 0

    def overrides(self) -> str:
        warmup = f"sync.warmup_steps={self.warmup_steps}" if self.warmup_steps else ""
        return f"parallel.data=2 {self.settings} sync.period={self.period} sync.delay={self.delay} {warmup}"

    def folder(self, purpose: str) -> str:
        return "-".join(f"{self.name} {purpose}".replace(",", "").replace("/", "").split())


SYNCHRONOUS = Method("AdamW")
INT8 = Method("int8", "sync.compression=int8")
MOMENTUM = Method("momentum SGD", SGD)
DGC = Method("DGC 0.1%", f"{SGD} sync.compression=topk sync.density=0.001", warmup_steps=100)
DELAYED = Method("period 20, delay 20", period=20, delay=20)
METHODS = (
    SYNCHRONOUS,
    Method("bf16", "sync.compression=bf16"),
    INT8,
    Method("top-k 1%", "sync.compression=topk sync.density=0.01"),
    Method("top-k 0.1%", "sync.compression=topk sync.density=0.001"),
    Method("period 1, delay 10", delay=10),
    Method("period 10", period=10),
    Method("period 10, delay 10", period=10, delay=10),
    Method("period 20", period=20),
    Method("period 20, DiLoCo", "sync.outer_lr=0.7 sync.outer_momentum=0.9", period=20),
    DELAYED,
    MOMENTUM,
    DGC,
)


def bytes_sent(folder: Path) -> int:
    return int(json.loads((folder / "summary.json").read_text())["ranks"][0]["bytes_sent"])


def train_across(lab: Lab, link: Link, name: str, overrides: str) -> Path:
    """One rank on each machine. The folder also gets `wall_s`: the whole job's time, from its launch."""
    folder = lab.runs / name
    if lab.has(name):
        return folder
    launch = [str(Path(lab.braid).with_name("braidrun")), "--nnodes=2", "--master-addr=10.77.0.1"]
    with machines(link) as nodes, ThreadPoolExecutor() as pool:
        train = lab.command(name, overrides)
        start = time.monotonic()
        list(pool.map(run, [node.command(*launch, f"--node-rank={rank}", *train) for rank, node in enumerate(nodes)]))
        (folder / "wall_s").write_text(str(time.monotonic() - start))
        if nodes[0].bytes_sent() < bytes_sent(folder):
            sys.exit(f"{name}: the ranks went around the cable")
    return folder


@dataclass(frozen=True)
class Timing:
    first_s: list[float]  # of each step that was run
    step_s: float  # once it has settled
    bytes_sent: int

    def seconds(self, steps: float) -> float:
        return sum(self.first_s[: round(steps)]) + max(0, steps - len(self.first_s)) * self.step_s


def time_steps(lab: Lab, method: Method, link: Link) -> Timing:
    # Whole rounds. The free link gets more of them, so that two runs' bytes differ by those of settled steps alone.
    timed = max(20, 15 * method.period) + (60 if link == FREE else 0)
    settling = method.warmup_steps + method.delay + max(10, 2 * method.period)
    overrides = f"{method.overrides()} train.steps={settling + timed + 1} data.validation=null"
    folder = train_across(lab, link, method.folder(link.name), overrides)
    times = [step["step_s"] for step in read_steps(folder)[:-1]]  # the last step waits for all that is in flight
    return Timing(times, statistics.mean(times[settling:]), bytes_sent(folder))


@dataclass(frozen=True)
class Outcome:
    loss: float
    steps: float | None  # to the target
    timings: dict[Link, Timing]

    def bytes_a_step(self) -> float:
        longer, shorter = self.timings[FREE], self.timings[NARROW]
        return (longer.bytes_sent - shorter.bytes_sent) / (len(longer.first_s) - len(shorter.first_s))

    def seconds(self, link: Link) -> float:
        return self.timings[link].seconds(self.steps) if self.steps else math.inf


def learn(lab: Lab, method: Method) -> tuple[float, float | None]:
    steps = read_steps(lab.train(method.folder("loss"), f"{method.overrides()} train.eval_every={EVAL_EVERY}"))
    return steps[-1]["val_loss"], steps_to(TARGET_LOSS, steps)


def print_table(outcomes: dict[Method, Outcome]) -> None:
    steps, times = (f"Step, ms: {link.name}" for link in (FREE, NARROW, DISTANT)), (NARROW, DISTANT)
    header("Method", "Bytes a step", "Loss", "Cost", "Steps to 2.0", *steps, *(f"To 2.0, s: {k.name}" for k in times))
    for method, outcome in outcomes.items():
        base = outcomes[MOMENTUM if method.settings.startswith(SGD) else SYNCHRONOUS]
        row(
            method.name,
            outcome.bytes_a_step(),
            f"{outcome.loss:.3f}",
            "" if outcome is base else f"{outcome.loss / base.loss - 1:+.1%}",
            outcome.steps or "-",
            *(f"{1000 * timing.step_s:.1f}" for timing in outcome.timings.values()),
            *(f"{outcome.seconds(link):.1f}" if outcome.steps else "-" for link in times),
        )


def race(lab: Lab, method: Method, link: Link, outcome: Outcome) -> float:
    """The time of a whole job, up to the first step that was seen to reach the target."""
    if not outcome.steps:
        sys.exit(f"{method.name} does not reach a loss of {TARGET_LOSS}")
    steps = math.ceil(outcome.steps / EVAL_EVERY) * EVAL_EVERY
    folder = train_across(lab, link, method.folder(f"{link.name} whole"), f"{method.overrides()} train.steps={steps}")
    if (loss := read_steps(folder)[-1]["val_loss"]) > TARGET_LOSS:
        sys.exit(f"{method.name} ended at a loss of {loss} on the link")
    return float((folder / "wall_s").read_text())


def check_targets(lab: Lab, outcomes: dict[Method, Outcome]) -> bool:
    plain, int8, delayed = outcomes[SYNCHRONOUS], outcomes[INT8], outcomes[DELAYED].timings
    fewer = plain.bytes_a_step() / int8.bytes_a_step()
    cost = int8.loss / plain.loss - 1
    sparser = outcomes[MOMENTUM].bytes_a_step() / outcomes[DGC].bytes_a_step()
    kept = delayed[FREE].step_s / delayed[DISTANT].step_s
    checks = [
        ("int8 sends 3.5× less, within 1% of the loss", f"{fewer:.2f}×, {cost:+.2%}", fewer >= 3.5 and cost <= 0.01),
        ("DGC at 0.1% sends 270× less", f"{sparser:.0f}×", sparser >= 270),
        ("Delayed averaging keeps 90% of its step rate under latency", f"{kept:.0%}, {DELAYED.name}", kept >= 0.9),
    ]
    links = (NARROW, DISTANT)
    with ThreadPoolExecutor() as pool:  # side by side, since they mostly wait
        slow = list(pool.map(lambda link: race(lab, SYNCHRONOUS, link, plain), links))
    for link, slow_s in zip(links, slow, strict=True):
        best = min(outcomes, key=lambda method: outcomes[method].seconds(link))
        fast_s = race(lab, best, link, outcomes[best])
        measured = f"{slow_s / fast_s:.1f}×: {fast_s:.1f} s with {best.name}, against {slow_s:.1f} s"
        checks.append((f"At {link.name}, the best method reaches 2.0 twice as fast", measured, slow_s >= 2 * fast_s))
    header("Target", "Measured", "Met")
    for target, measured, met in checks:
        row(target, measured, "yes" if met else "no")
    return all(met for _, _, met in checks)


def main() -> None:
    with open_lab(arguments(__doc__).parse_args()) as lab:
        curves = {method: learn(lab, method) for method in METHODS}
        outcomes = {
            method: Outcome(*curve, {link: time_steps(lab, method, link) for link in (FREE, NARROW, DISTANT)})
            for method, curve in curves.items()
        }
        print_table(outcomes)
        print()
        if not check_targets(lab, outcomes):
            sys.exit("a target was missed")


if __name__ == "__main__":
    main()
