"""Two machines out of namespaces, with a cable between them. It needs root, and nothing outlives the process.

Run as a program, this is the relay that delays a cable's frames, since not every kernel has netem.
"""

import fcntl
import os
import select
import struct
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness import run

TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x0002, 0x1000
RELAY_MTU = 65000  # few frames, so that the relay takes little time from the ranks


@dataclass(frozen=True)
class Link:
    name: str
    mbit_per_s: int = 0  # each way
    delay_ms: int = 0  # each way


@dataclass(frozen=True)
class Machine:
    """It has its own System V memory too, or UCX would go around the cable, and its own /sys, where UCX looks."""

    holder: int

    def command(self, *words: str) -> list[str]:
        return ["nsenter", "--net", "--ipc", "--mount", f"--target={self.holder}", *words]

    def run(self, script: str) -> str:
        return run(self.command("sh", "-ec", script))

    def bytes_sent(self) -> int:
        return int(self.run("cat /sys/class/net/cable/statistics/tx_bytes"))


@contextmanager
def helper(command: list[str]) -> Iterator[int]:
    """Starts a process that prints a line once it is ready, and ends with its standard input."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not (process.stdout and process.stdout.readline()):
            sys.exit(f"{' '.join(command)} failed. Network namespaces need root, and a delay needs /dev/net/tun.")
        yield process.pid


@contextmanager
def machines(link: Link) -> Iterator[tuple[Machine, Machine]]:
    """The first has the address 10.77.0.1."""
    with ExitStack() as stack:
        hold = ["unshare", "--net", "--ipc", "--mount", "sh", "-ec", "mount -t sysfs sysfs /sys; echo; exec cat"]
        near, far = (Machine(stack.enter_context(helper(hold))) for _ in range(2))
        if link.delay_ms:
            stack.enter_context(helper(near.command(sys.executable, str(Path(__file__).resolve()), str(link.delay_ms))))
            near.run(f"ip link set cable mtu {RELAY_MTU}; ip link set far mtu {RELAY_MTU}")
        else:
            near.run("ip link add name cable type veth peer name far")
        near.run(f"ip link set far netns {far.holder}")
        far.run("ip link set far name cable")
        for number, machine in enumerate((near, far), 1):
            machine.run(
                f"ip address add 10.77.0.{number}/24 dev cable; ip link set lo up; ip link set cable up;"
                "echo reno >/proc/sys/net/ipv4/tcp_congestion_control;"  # the one that every kernel allows here
                "echo 0 >/proc/sys/net/ipv4/tcp_slow_start_after_idle"
            )
            if link.mbit_per_s:
                machine.run(f"tc qdisc add dev cable root tbf rate {link.mbit_per_s}mbit burst 4k latency 1s")
        for machine in (near, far):  # the kernel takes up to a second to notice the carrier
            machine.run("until grep -qxE 'up|unknown' /sys/class/net/cable/operstate; do sleep 0.05; done")
        yield near, far


def open_tap(name: str) -> int:
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI))
    return tap


def relay(delay_s: float) -> None:
    near, far = open_tap("cable"), open_tap("far")
    print(flush=True)
    frames: deque[tuple[float, int, bytes]] = deque()  # when each is due, and where
    while True:
        wait = max(0.0, frames[0][0] - time.monotonic()) if frames else None
        for source in select.select([sys.stdin.fileno(), near, far], [], [], wait)[0]:
            if source == sys.stdin.fileno():
                return
            frames.append((time.monotonic() + delay_s, far if source == near else near, os.read(source, 1 << 16)))
        while frames and frames[0][0] <= time.monotonic():
            _, tap, frame = frames.popleft()
            with suppress(OSError):  # that end is not up yet
                os.write(tap, frame)


if __name__ == "__main__":
    relay(float(sys.argv[1]) / 1000)
