"""Verify the proof of a broker's message, as docs/formats/messages.md specifies."""

from collections.abc import Sequence
from dataclasses import dataclass

from . import armour
from .flow import Reader, Refused, climb, read_path, require, sha, uint
from .schemes import Key

VERSION, MAX_SPELLING = 0xB1, 256 << 10


@dataclass(frozen=True)
class Message:
    topic: str
    payload: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes]] = ()


@dataclass(frozen=True)
class Statement:
    id: bytes
    key: bytes
    time: int


def verify(message: Message, proof: bytes, keys: Sequence[Key]) -> Statement:
    """Return who signed the message and when, or raise Refused."""
    reader = Reader(_decode(proof))
    take, number = reader.take, reader.number
    require(number(1) == VERSION, "malformed")
    topic_hint, index, blinder = number(2), number(2), take(16)
    last, key_hint, time = number(2), take(8), number(7)
    require(index <= last, "malformed")
    rest = reader.read()
    # The path is at the end, and only its length says where the signature ends.
    measure = Reader(bytes(16 * 32))
    read_path(measure, index, last + 1, 2, 32)
    require(len(rest) >= measure.tell(), "malformed")
    signature = rest[: len(rest) - measure.tell()]
    path = read_path(Reader(rest[len(signature) :]), index, last + 1, 2, 32)

    key = next((key for key in keys if key.id.startswith(key_hint)), None)
    if key is None:
        raise Refused("unknown_key")
    require(len(signature) == key.signature_size, "malformed")
    require(topic_hint == _hint(message.topic), "wrong_stream")
    context = sha(b"sigcast/1/message-context\0", key.id, uint(last, 2), uint(time, 7))
    leaf = sha(b"\0", context, bytes(31), uint(index, 2), blinder, *_fields(message))
    signed = b"sigcast/1/messages\0" + context + climb(leaf, path, context, 32)
    require(key.verifies_at(time, signed, signature), "bad_signature")
    return Statement(leaf, key.id, time)


def _decode(proof: bytes) -> bytes:
    require(len(proof) > 0, "unsigned")
    require(len(proof) <= MAX_SPELLING, "malformed")
    if proof[0] == VERSION:
        return proof
    try:
        return armour.decode(proof)
    except ValueError:
        raise Refused("malformed") from None


def _hint(topic: str) -> int:
    hint = 0
    for byte in topic.encode():
        hint = (31 * hint + byte) % 65_536
    return hint


def _fields(message: Message) -> list[bytes]:
    fields = [(b"t", message.topic.encode())]
    if message.key is not None:
        fields.append((b"k", message.key))
    for name, value in sorted(message.headers, key=lambda header: header[0].encode()):
        fields += [(b"n", name.encode()), (b"v", value)]
    if message.payload is not None:
        fields.append((b"p", sha(b"sigcast/1/message-payload".ljust(64, b"\0"), message.payload)))
    return [label + _length(len(value)) + value for label, value in fields]


def _length(size: int) -> bytes:
    return uint(size, 1) if size < 255 else b"\xff" + uint(size, 8)
