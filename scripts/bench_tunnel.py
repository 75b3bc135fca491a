#!/usr/bin/env python3
"""Measures `sigcast group tunnel` with iperf3 and ping, in namespaces that have no route out."""

import argparse
import collections
import contextlib
import fcntl
import json
import multiprocessing
import os
import re
import select
import shlex
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

UNSHARE = "unshare --user --map-root-user --net --mount --pid --fork --kill-child --mount-proc"
TUNSETIFF, IFF_TUN_NO_PI = 0x400454CA, 0x1001
HOSTS = {"a": 1, "b": 2}
NO_TOKENS = "--tokens 0"
KERNEL, UNSIGNED, BLOCKS = "kernel alone", "unsigned tunnel", "blocks"
DRY_BLOCKS = "blocks, no tokens"
EACH, ADAPTIVE = "each packet", "tokens, asynchronous adaptive windows"
MODES = {
    KERNEL: None,
    UNSIGNED: "--unsigned",
    EACH: f"--block 1 --workers 0 {NO_TOKENS}",
    "tokens": "--block 1 --workers 0",
    "tokens, windows of 8": "--window 8 --workers 0",
    "tokens, windows of 64": "--window 64 --workers 0",
    ADAPTIVE: "--window adaptive",
    "the same, with early ACKs": "--window adaptive --early-ack",
    BLOCKS: "--tokens 2048",
    DRY_BLOCKS: NO_TOKENS,
}


def run(command: str) -> str:
    words = shlex.split(command)
    return subprocess.run(words, check=True, capture_output=True, text=True, timeout=300).stdout


@contextlib.contextmanager
def started(command: str, ready: str, log: Path) -> Iterator[Path]:
    with open(log, "wb") as output:
        process = subprocess.Popen(shlex.split(command), stdout=output, stderr=output)
    try:
        wait_for(log, ready)
        yield log
    finally:
        process.terminate()
        process.wait(30)


def wait_for(log: Path, words: str) -> None:
    deadline = time.monotonic() + 120
    while words not in log.read_text():
        if time.monotonic() > deadline or "error:" in log.read_text():
            sys.exit(f"{log.name} never said {words!r}:\n{log.read_text()}")
        time.sleep(0.05)


def carry(ends: list[int], delay: float) -> None:
    """A wire between two TUN devices, since not every kernel has netem."""
    on_the_way: collections.deque[tuple[float, int, bytes]] = collections.deque(maxlen=100_000)
    while True:
        wait = max(on_the_way[0][0] - time.monotonic(), 0) if on_the_way else None
        for end in select.select(ends, [], [], wait)[0]:
            # A device also fails once its namespace has been deleted.
            with contextlib.suppress(OSError):
                for _ in range(64):
                    packet = os.read(end, 2048)
                    on_the_way.append((time.monotonic() + delay, sum(ends) - end, packet))
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            with contextlib.suppress(OSError):
                os.write(*on_the_way.popleft()[1:])


@contextlib.contextmanager
def network(round_trip_ms: int) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if round_trip_ms:
            ends = [os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK) for _ in HOSTS]
            for host, end in zip(HOSTS, ends, strict=True):
                undo.callback(os.close, end)
                request = struct.pack("16sH", f"wan{host}".encode(), IFF_TUN_NO_PI)
                fcntl.ioctl(end, TUNSETIFF, request)
            context = multiprocessing.get_context("fork")
            wire = context.Process(target=carry, args=(ends, round_trip_ms / 2000))
            wire.start()
            undo.callback(wire.join)
            undo.callback(wire.kill)
        else:
            run("ip link add wana type veth peer wanb")
        for host, number in HOSTS.items():
            run(f"ip netns add {host}")
            undo.callback(run, f"ip netns delete {host}")
            run(f"ip link set wan{host} netns {host}")
            run(f"ip -n {host} address add 10.0.0.{number}/24 dev wan{host}")
            run(f"ip -n {host} link set wan{host} txqueuelen 5000 up")
        yield


def measure(sigcast: str, mode: str, round_trip_ms: int, load: str) -> list[float]:
    """Megabits a second at the receiver, and a ping's mean round trip in milliseconds."""
    options = MODES[mode]
    prefix = "10.9.0" if options else "10.0.0"
    with network(round_trip_ms), contextlib.ExitStack() as running:
        for host, number in HOSTS.items():
            if options:
                key = "" if mode == UNSIGNED else f"--key {host}.key"
                tunnel = (
                    f"ip netns exec {host} {sigcast} group tunnel {key} {options} --device tun"
                    f" --address 10.9.0.{number}/24"
                    f" --listen 10.0.0.{number}:7000 --peer 10.0.0.{3 - number}:7000"
                )
                running.enter_context(started(tunnel, "listening on", Path(f"{host}.log")))
            device = "tun" if options else f"wan{host}"
            run(f"ip -n {host} route add {prefix}.{3 - number} dev {device} mtu 1280")
        for host in HOSTS if options and mode != UNSIGNED else ():
            wait_for(Path(f"{host}.log"), "the pool is full")
        # The first packet waits for the tunnel's handshake, which is no part of the delay.
        run(f"ip netns exec a ping -c 1 -w 10 -q {prefix}.2")
        pings = run(f"ip netns exec a ping -c 20 -i 0.03 -q {prefix}.2")
        server = f"ip netns exec b iperf3 --server --bind {prefix}.2 --forceflush"
        with started(server, "listening", Path("iperf.log")):
            client = f"ip netns exec a iperf3 --client {prefix}.2 --json {load}"
            received = json.loads(run(client))["end"]["sum_received"]
    return [received["bits_per_second"] / 1e6, float(re.findall(r"= [\d.]+/([\d.]+)", pings)[0])]


def verdict(work: str, ratio: float, least: float = 0, most: float = float("inf")) -> None:
    target = f"at least {least}" if least else f"at most {most}"
    print(f"{work}: {ratio:.3f}; {target}: {'met' if least <= ratio <= most else 'MISSED'}")


def saturate(sigcast: str, seconds: int) -> None:
    print(f"iperf3 for {seconds} s, with no delay, no limit on the window and no tokens saved up")
    rates = {}
    for mode in (KERNEL, UNSIGNED, EACH, DRY_BLOCKS):
        rates[mode] = measure(sigcast, mode, 0, f"--time {seconds}")[0]
        print(f"{mode:<40}{rates[mode]:>9.1f} Mbit/s", flush=True)
    verdict("blocks / each packet", rates[DRY_BLOCKS] / rates[EACH], least=10)
    verdict("blocks / unsigned tunnel", rates[DRY_BLOCKS] / rates[UNSIGNED], least=0.2)


def sweep(sigcast: str, modes: list[str], round_trips: list[int], size: str) -> None:
    print(f"Mbit/s for {size} in a window of 128 KiB, by round trip; then what a ping gains")
    print(" " * 40 + "".join(f"{each:>6} ms" for each in round_trips))
    rows, load = {}, f"--bytes {size} --window 128K"
    for mode in modes:
        rows[mode] = [measure(sigcast, mode, ms, load) for ms in round_trips]
        rates = "".join(f"{rate:>9.1f}" for rate, _ in rows[mode])
        print(f"{mode:<40}{rates}{rows[mode][0][1] - rows[KERNEL][0][1]:>+9.2f} ms", flush=True)
    for mode in (BLOCKS, ADAPTIVE):
        ratio = rows[UNSIGNED][-1][0] / rows[mode][-1][0]
        verdict(f"at {round_trips[-1]} ms, unsigned tunnel / {mode}", ratio, most=1.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sigcast", type=Path, help="a release build of the program")
    parser.add_argument("--extent", choices=["all", "targets", "quick"], default="all")
    arguments = parser.parse_args()
    if os.getpid() != 1 or "SIGCAST_ISOLATED" not in os.environ:
        environment = {**os.environ, "SIGCAST_ISOLATED": "1"}
        environment["PATH"] += ":/usr/sbin:/sbin"
        os.execvpe("unshare", [*UNSHARE.split(), sys.executable, *sys.argv], environment)
    sigcast, is_quick = shlex.quote(str(arguments.sigcast.resolve())), arguments.extent == "quick"
    run("mount -t tmpfs tmpfs /run")
    with tempfile.TemporaryDirectory() as place:
        os.chdir(place)
        run(f"{sigcast} group create group")
        for host in HOSTS:
            run(f"{sigcast} group enroll group {host}")
        if is_quick:
            MODES[ADAPTIVE] = "--window adaptive --tokens 200"
            MODES[BLOCKS] = "--tokens 20"
        saturate(sigcast, 1 if is_quick else 20)
        if arguments.extent == "all":
            sweep(sigcast, list(MODES), [0, 20, 40, 80], "8M")
        else:
            sweep(sigcast, [KERNEL, UNSIGNED, ADAPTIVE, BLOCKS], [80], "1M" if is_quick else "8M")


if __name__ == "__main__":
    main()
