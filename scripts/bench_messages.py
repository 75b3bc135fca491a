"""Times messages: Python against PyNaCl, and each bridge against the same bridge doing neither.

    target/venv/bin/python -m scripts.bench_messages [python] [nats] [jetstream] [kafka]

Messages have 1,000 bytes. A bridge reads a stored backlog from one topic and writes to another,
with the broker on the same machine. The bridge that does neither is `verify --monitor` on unsigned
messages. For core NATS, which keeps no backlog, only the output is core NATS.
"""

import argparse
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from statistics import median

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from nacl.signing import SigningKey

from . import brokers
from .brokers import ROOT

BUILT = Path(
    os.environ.get("BUILT", ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release")
)
SIZE, BATCH = 1000, 64


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def show(name: str, own: str, ratio: float, target: float) -> None:
    print(
        f"{name:34}{own:>16}{ratio:8.2f}  ({'met' if ratio >= target else 'missed'}: {target})",
        flush=True,
    )


def python(rounds: int) -> None:
    shutil.copytree(ROOT / "crates/sigcast-py/python/sigcast", "sigcast")
    shutil.copy(BUILT / "libsigcast_py.so", "sigcast/_sigcast.abi3.so")
    sys.path.insert(0, os.getcwd())
    sigcast = importlib.import_module("sigcast")
    key, peer = sigcast.SecretKey.parse(Path("k.key").read_bytes()), SigningKey.generate()
    signer, verifier = sigcast.MessageSigner(key), sigcast.MessageVerifier([key.public_key])
    batch = [(f"orders.region-{n}", os.urandom(SIZE)) for n in range(BATCH)]
    signed, peer_key = [peer.sign(payload) for _, payload in batch], peer.verify_key

    def one_round() -> list[float]:
        """Each verification is of a block that the verifier has not seen."""
        first, second = (
            [(*message, proof) for message, proof in zip(batch, signer.sign(batch), strict=True)]
            for _ in range(2)
        )
        times = [
            seconds(lambda: signer.sign(batch)),
            seconds(lambda: verifier.verify(first)),
            seconds(lambda: [verifier.verify([one]) for one in second]),
            seconds(lambda: [peer.sign(payload) for _, payload in batch]),
            seconds(lambda: [peer_key.verify(one) for one in signed]),
        ]
        assert all(verifier.verify(first + second))
        return times

    times = [one_round() for _ in range(100 + 60 * rounds)][100:]
    rows = [("sign", 0, 3, 20), ("verify", 1, 4, 40), ("verify, one at a call", 2, 4, 15)]
    for name, own, baseline, target in rows:
        each = 1e6 * median(one[own] for one in times) / BATCH
        show(
            f"Python, {name}",
            f"{each:.2f} µs",
            median(one[baseline] / one[own] for one in times),
            target,
        )


def sigcast(*arguments: str) -> None:
    subprocess.run([BUILT / "sigcast", *arguments], check=True, stderr=subprocess.DEVNULL)


def rate(arguments: list[str], count: int) -> tuple[float, int]:
    """Messages a second between a tenth of the backlog and nine tenths, and the peak of memory."""
    command = [str(BUILT / "sigcast"), *arguments, "--metrics", "0", "--log", "json"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as bridge:
        assert bridge.stderr
        lines = (json.loads(line)["message"] for line in bridge.stderr)
        url = next(line.split()[-1] for line in lines if "/metrics" in line)
        marks, last, deadline = [], 0, time.monotonic() + 300
        while last < count and time.monotonic() < deadline:
            time.sleep(0.02)
            page = opener.open(url).read().decode()
            received = int(re.findall(r"^sigcast_received_total (\d+)", page, re.M)[0])
            if received != last and count // 10 <= received <= count * 9 // 10:
                marks.append((time.perf_counter(), received))
            last = received
        peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{bridge.pid}/status").read_text())[0])
        bridge.terminate()
    return (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0]), peak >> 10


def bridges(name: str, url: str, renew: Callable[[], str], count: int, rounds: int) -> None:
    """`renew` gives an empty topic to write to."""
    raw, signed, plain = (
        f"{url}/raw.a",
        f"{url}/signed.a",
        ["verify", "--key", "k.pub", "--monitor"],
    )
    with open("lines", "wb") as lines:
        lines.writelines(os.urandom(SIZE // 2).hex().encode() + b"\n" for _ in range(count))
    sigcast("sign", "--key", "k.key", "lines:lines", "lines:signed")
    sigcast("verify", "--key", "k.pub", "lines:signed", raw)
    sigcast("sign", "--key", "k.key", "lines:lines", signed)
    jobs = [(plain, raw), (["sign", "--key", "k.key"], raw), (["verify", "--key", "k.pub"], signed)]
    runs = [
        [
            rate([*job, f"{source}?group=g{os.urandom(4).hex()}", renew()], count)
            for job, source in jobs
        ]
        for _ in range(rounds + 1)
    ][1:]
    print(f"{name + ', neither':34}{median(run[0][0] for run in runs):14,.0f}/s")
    for at, verb in [(1, "sign"), (2, "verify")]:
        own, peak = median(run[at][0] for run in runs), max(run[at][1] for run in runs)
        ratio = median(run[at][0] / run[0][0] for run in runs)
        show(f"{name}, {verb} ({peak} MiB)", f"{own:,.0f}/s", ratio, 0.8)


def nats(is_core: bool, count: int, rounds: int) -> None:
    with brokers.nats(Path(f"nats-{is_core}").resolve()) as server:
        for stream in ("raw", "signed", "out"):
            brokers.NatsClient(server).add_stream(stream)

        def renew() -> str:
            client = brokers.NatsClient(server)
            client.ask("STREAM.DELETE.out")
            client.add_stream("out")
            return f"nats://{server.address}/{'core' if is_core else 'out'}.a"

        bridges(
            "Core NATS" if is_core else "JetStream",
            f"nats://{server.address}",
            renew,
            count,
            rounds,
        )


def kafka(count: int, rounds: int) -> None:
    subprocess.run([ROOT / "scripts/install-kafka"], check=True, stdout=subprocess.DEVNULL)
    settings = "log.segment.delete.delay.ms=0"
    with brokers.kafka(Path("kafka").resolve(), settings=settings) as server:
        admin, made = AdminClient({"bootstrap.servers": server.address, "log_level": 0}), [""]

        def renew() -> str:
            if made[-1]:
                admin.delete_topics(made[-1:])[made[-1]].result()
            made.append(f"out-{len(made)}")
            admin.create_topics([NewTopic(made[-1], 1)])[made[-1]].result()
            return f"kafka://{server.address}/{made[-1]}"

        bridges("Kafka", f"kafka://{server.address}", renew, count, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["python", "nats", "jetstream", "kafka"])
    parser.add_argument("--messages", type=int, default=400_000)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    if "BUILT" not in os.environ:
        build = "cargo build --release --locked -p sigcast-cli -p sigcast-py"
        subprocess.run([*build.split(), "--features=sigcast-cli/kafka"], cwd=ROOT, check=True)
    parts: dict[str, Callable[[], None]] = {
        "python": lambda: python(given.rounds),
        "nats": lambda: nats(True, given.messages, given.rounds),
        "jetstream": lambda: nats(False, given.messages, given.rounds),
        "kafka": lambda: kafka(given.messages, given.rounds),
    }
    with tempfile.TemporaryDirectory() as place:
        os.chdir(place)
        sigcast("keygen", "k")
        for part in given.parts:
            parts[part]()


if __name__ == "__main__":
    main()
