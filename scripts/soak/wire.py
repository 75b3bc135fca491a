"""Reads from a signer's datagrams which payload each carries, and what its proof depends on."""

import struct
import time
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from .clock import FAR

# Short enough for a verifier's 1,024 seals to fill in ten minutes.
PERIOD_MICROS = 600_000
SHARD, COMMAND = b"\xe1SC", b"\xe2SC"
PACKET_VERSION = 0xC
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
    # Whether it travels untouched, with its date in a manifest.
    is_bare: bool = False
    # Whether a clock that was far off has dated it.
    is_misdated: bool = False
    # By verifier: that it was delivered, or why it need not be.
    fates: dict[str, str] = field(default_factory=dict)

    def is_signed(self) -> bool:
        return len(self.stamps) == self.pieces

    def __str__(self) -> str:
        return f"{self.content[:24]!r} under {self.key}, signed at {self.stamps}"


@dataclass(slots=True)
class Datagram:
    """A piece of a payload, or a shard of a proof of which `needed` restore it, or a mark."""

    data: bytes
    channel: int
    payload: Payload | None = None
    proof: Hashable = None
    index: int = 0
    needed: int = 1
    sent_at: float = field(default_factory=time.monotonic)
    # For a shard: whether a clock that was far off has dated it.
    is_misdated: bool = False
    # For a repair: each manifest that it covers, with the number of its shards.
    repairs: tuple[tuple[Hashable, int], ...] = ()


def number(data: bytes, start: int, length: int) -> int:
    return int.from_bytes(data[start : start + length], "big")


def is_far(micros: int) -> bool:
    return abs(micros / 1e6 - time.time()) > FAR


def command_text(identity: int) -> bytes:
    return b'{"id":%d}' % identity


def key_hint(data: bytes) -> slice:
    if data.startswith(SHARD):
        return slice(4, 5)
    if data.startswith(COMMAND):
        return slice(3, 7)
    return slice(21, 22) if data[0] >> 4 == PACKET_VERSION else slice(0, 0)


class Reader:
    """For one run of a signer's process."""

    def __init__(self, key: str, known: dict[bytes, Payload]) -> None:
        self.key, self.known = key, known
        # By the order of feeding.
        self.unsigned: dict[int, Payload] = {}
        self.fed = self.packets = self.shards = self.marks = 0
        self.first_sequence: int | None = None
        self.period_start: int | None = None
        self.manifest = b""
        self.manifests: deque[tuple[Hashable, int]] = deque(maxlen=1024)
        # The dates that were far from the true time.
        self.misdates: list[int] = []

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
        if data[0] >> 4 == PACKET_VERSION:
            return self.packet(data)
        self.known[data].is_bare = True
        return Datagram(data, channel, self.known[data])

    def place_of(self, sequence: int) -> int:
        """A signer that continues a file does not start at 0."""
        if self.first_sequence is None:
            self.first_sequence = sequence
        return sequence - self.first_sequence

    def sign(self, place: int, stamp: Stamp) -> Payload:
        payload = self.unsigned[place]
        payload.stamps.append(stamp)
        if is_far(stamp[0]):
            payload.is_misdated = True
            self.misdates.append(stamp[0])
        if payload.is_signed():
            del self.unsigned[place]
        return payload

    def packet(self, data: bytes) -> Datagram:
        signed_at, index, pieces = number(data, 2, 7), 0, 1
        if data[0] & 0x02:
            fields = 28 + (3 if data[0] & 0x04 else 0) + (2 if data[0] & 0x08 else 0)
            index, pieces = struct.unpack_from(">HH", data, fields + 8)
        if not pieces:
            self.marks += 1
            return Datagram(data, 0)
        self.packets += 1
        place = self.place_of(number(data, 23, 4))
        self.unsigned[place].pieces = pieces
        payload = self.sign(place, (signed_at, 0))
        if self.period_start is not None:
            start = signed_at - (signed_at - self.period_start) % PERIOD_MICROS
            payload.proofs.append((self.key, b"A", start, bytes(12)))
        return Datagram(data, 0, payload, index=index)

    def shard(self, data: bytes, channel: int) -> Datagram:
        letter, block = data[3:4], number(data, 5, 7)
        size, needed, _, index = struct.unpack_from(">IHHH", data, 24)
        proof = self.key, letter, block, data[12:24]
        content = data[-2 * -(-size // (2 * needed)) :]
        datagram = Datagram(data, channel, None, proof, index, needed, is_misdated=is_far(block))
        if letter == b"A":
            self.period_start = block
        if letter == b"R":
            # It bears the name of the last of the manifests that it covers.
            last = [name for name, _ in self.manifests].index((self.key, b"M", *proof[2:]))
            datagram.repairs = tuple(self.manifests)[last + 1 - content[0] : last + 1]
        if letter == b"M" and index < needed:
            # The first shards are the manifest itself, cut in order.
            self.manifest = (self.manifest if index else b"") + content
            if index == needed - 1:
                self.manifests.append((proof, needed))
                self.list_payloads(proof, block)
        return datagram

    def list_payloads(self, proof: Hashable, signed_at: int) -> None:
        count = number(self.manifest, 22, 2) + 1
        if self.manifest[1] & 0x02:
            # It lists marks, which a report counts only where they are packets.
            return
        # One stream makes one run of digests.
        first = self.place_of(number(self.manifest, 25, 4))
        for place in range(first, first + count):
            self.sign(place, (signed_at, 0)).proofs.append(proof)
