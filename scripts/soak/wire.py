"""Reads from a signer's datagrams which payload each carries, and what its proof depends on."""

import struct
import time
from collections.abc import Hashable
from dataclasses import dataclass, field

# Long enough for every period's key to earn its table. If only some did, memory would swing.
PERIOD_MICROS = 2_000_000
SHARD, COMMAND = b"\xe1SC", b"\xe2SC"
# What a floor is held against: microseconds, and a command's number.
Stamp = tuple[int, int]


@dataclass(eq=False, slots=True)
class Payload:
    content: bytes
    key: str
    fed_at: float = field(default_factory=time.monotonic)
    pieces: int = 1
    # One for each piece that has been signed.
    stamps: list[Stamp] = field(default_factory=list)
    # The manifest or announcements without which it cannot be verified.
    proofs: list[Hashable] = field(default_factory=list)
    # By verifier: that it was delivered, or why it need not be.
    fates: dict[str, str] = field(default_factory=dict)

    def is_signed(self) -> bool:
        return len(self.stamps) == self.pieces

    def __str__(self) -> str:
        return f"{self.content[:24]!r} under {self.key}, signed at {self.stamps}"


@dataclass(slots=True)
class Datagram:
    """A piece of a payload, or a shard of a proof of which `needed` restore it."""

    data: bytes
    channel: int
    payload: Payload | None = None
    proof: Hashable = None
    index: int = 0
    needed: int = 1
    seen_at: float = field(default_factory=time.monotonic)


def number(data: bytes, start: int, length: int) -> int:
    return int.from_bytes(data[start : start + length], "big")


def command_text(identity: int) -> bytes:
    return b'{"id":%d}' % identity


def key_hint(data: bytes) -> slice:
    if data.startswith(SHARD):
        return slice(4, 5)
    if data.startswith(COMMAND):
        return slice(3, 7)
    return slice(21, 22) if data[0] >> 4 == 0xD else slice(0, 0)


class Reader:
    """For one run of a signer, since sequence numbers start again in each."""

    def __init__(self, key: str, known: dict[bytes, Payload]) -> None:
        self.key, self.known = key, known
        self.unsigned: dict[int, Payload] = {}
        self.fed = self.packets = self.shards = 0
        self.period_start: int | None = None
        self.manifest = b""

    def feed(self, payload: Payload) -> None:
        self.unsigned[self.fed] = payload
        self.fed += 1

    def read(self, data: bytes, channel: int) -> Datagram:
        if data.startswith(SHARD):
            self.shards += 1
            return self.shard(data, channel)
        if data.startswith(COMMAND):
            self.packets += 1
            payload = self.known[command_text(number(data, len(data) - 4, 4))]
            # Commands have no sequence numbers, but leave in order.
            stamp = number(data, 8, 7) * 1000, number(data, 15, 7)
            if self.sign(next(iter(self.unsigned)), stamp) is not payload:
                raise ValueError(f"a command was skipped before {payload}")
            return Datagram(data, channel, payload)
        if data[0] >> 4 == 0xD:
            self.packets += 1
            return self.packet(data)
        return Datagram(data, channel, self.known[data])

    def sign(self, sequence: int, stamp: Stamp) -> Payload:
        payload = self.unsigned[sequence]
        payload.stamps.append(stamp)
        if payload.is_signed():
            del self.unsigned[sequence]
        return payload

    def packet(self, data: bytes) -> Datagram:
        signed_at, sequence, index = number(data, 2, 7), number(data, 23, 4), 0
        if data[0] & 0x02:
            marks = 28 + (3 if data[0] & 0x04 else 0) + (2 if data[0] & 0x08 else 0)
            index, self.unsigned[sequence].pieces = struct.unpack_from(">HH", data, marks + 8)
        payload = self.sign(sequence, (signed_at, 0))
        if self.period_start is not None:
            start = signed_at - (signed_at - self.period_start) % PERIOD_MICROS
            payload.proofs.append((self.key, b"A", start, bytes(12)))
        return Datagram(data, 0, payload, index=index)

    def shard(self, data: bytes, channel: int) -> Datagram:
        letter, block = data[3:4], number(data, 5, 7)
        size, needed, _, index = struct.unpack_from(">IHHH", data, 24)
        proof = self.key, letter, block, data[12:24]
        if letter == b"A":
            self.period_start = block
        if letter == b"M" and index < needed:
            # The first shards are the manifest itself, cut in order.
            length = 2 * -(-size // (2 * needed))
            self.manifest = (self.manifest if index else b"") + data[-length:]
            if index == needed - 1:
                # One stream makes one run of digests.
                first, count = number(self.manifest, 25, 4), number(self.manifest, 22, 2) + 1
                for sequence in range(first, first + count):
                    self.sign(sequence, (block, 0)).proofs.append(proof)
        return Datagram(data, channel, None, proof, index, needed)
