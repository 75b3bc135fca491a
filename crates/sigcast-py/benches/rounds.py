"""The rounds of scripts/bench_bindings.py, through the Python library."""

import sys
from pathlib import Path
from time import perf_counter

import sigcast

PAYLOADS, BLOCK, BATCH = 1024, 256, 64

key = sigcast.SecretKey.parse(Path("k.key").read_bytes())
public_key = key.public_key
signer, verifier = sigcast.Signer(key), sigcast.Verifier([public_key])
issuer = sigcast.ReceiptIssuer(key)
command_key = sigcast.CommandSecretKey.parse(Path("c.key").read_bytes())
command_signer = sigcast.CommandSigner(command_key, masks=BATCH)
command_verifier = sigcast.CommandVerifier([command_key.public_key], max_age=None)
payloads = [bytes([7] * 1024) for _ in range(PAYLOADS)]
commands = [
    {"destination": "10.1.2.3", "command": "open_breaker", "parameter": number}
    for number in range(BATCH)
]
requests = [sigcast.Request(b"document") for _ in range(BATCH)]


def report(started: float, signed: float, delivered: int, count: int) -> None:
    ended = perf_counter()
    if delivered != count:
        sys.exit("not all were delivered")
    print((signed - started) / count, (ended - signed) / count, flush=True)


def flow_round() -> None:
    started, packets = perf_counter(), []
    for first in range(0, PAYLOADS, BLOCK):
        packets += signer.sign(payloads[first : first + BLOCK])
    signed, delivered = perf_counter(), 0
    for first in range(0, PAYLOADS, BATCH):
        delivered += sum(map(bool, verifier.verify(packets[first : first + BATCH])))
    report(started, signed, delivered, PAYLOADS)


def command_round() -> None:
    command_signer.refill(2 * BATCH)
    started = perf_counter()
    datagrams = command_signer.sign(commands)
    signed = perf_counter()
    delivered = [verdict.command for verdict in command_verifier.verify(datagrams) if verdict]
    report(started, signed, len(delivered), BATCH)


def receipt_round() -> None:
    started = perf_counter()
    lines = list(map(str, issuer.sign(requests)))
    signed = perf_counter()
    delivered = sum(map(bool, sigcast.Receipt.verify_all(public_key, lines, requests)))
    report(started, signed, delivered, BATCH)


for line in sys.stdin:
    {"flow": flow_round, "command": command_round, "receipt": receipt_round}[line.strip()]()
