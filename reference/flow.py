"""Verify one sigcast packet, as docs/wire-format.md specifies.

Freshness, replay and the joining of pieces are left to the caller.
"""

from dataclasses import dataclass
from hashlib import sha256
from io import BytesIO

from nacl.exceptions import BadSignatureError
from nacl.signing import VerifyKey

NODE_WIDTHS = (32, 20, 16)
MAX_OVERHEAD = 65_536
MAX_PAYLOAD = 1_048_576


class Refused(Exception):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


@dataclass(frozen=True)
class Content:
    data: bytes
    is_piece: bool


def key_id(public_key: bytes) -> bytes:
    scheme = b"ed25519"
    return _hash(b"sigcast/1/key\0", _uint(len(scheme), 1), scheme, public_key)


def verify(datagram: bytes, public_key: bytes, stream: str) -> Content:
    """Return what the packet carries, or raise Refused naming the first step that fails."""
    _require(len(datagram) > 0 and datagram[0] >> 4 == 0xD, "unsigned")
    reader = BytesIO(datagram)

    def take(size: int) -> bytes:
        field = reader.read(size)
        _require(len(field) == size, "malformed")
        return field

    def number(size: int) -> int:
        return int.from_bytes(take(size), "big")

    flags = number(1)
    end, is_piece = flags & 0x01, bool(flags & 0x02)
    width_code, degree = divmod(number(1), 64)
    _require(width_code != 3, "malformed")
    width = NODE_WIDTHS[width_code]
    block_id, salt = _uint(number(7), 8), take(12)
    key_hint, stream_hint, sequence = number(1), number(1), take(4)
    if flags & 0x04:
        index, count = number(2), number(2) + 1
        _require(count > 16, "malformed")
    else:
        index, last = divmod(number(1), 16)
        count = last + 1
    _require(index < count, "malformed")
    if degree == 1:
        degree = number(2)
        _require(degree > 63, "malformed")
    signature_size = 64
    if flags & 0x08:
        signature_size = number(2)
        _require(signature_size != 64, "malformed")
    marks = b""
    if is_piece:
        payload_id, piece_index, piece_count = take(8), number(2), number(2)
        _require(piece_count >= 2 and piece_index < piece_count, "malformed")
        marks = payload_id + _uint(piece_index, 2) + _uint(piece_count, 2)
    signature = take(signature_size)

    path: list[tuple[int, bytes, bytes]] = []
    position, nodes, full_family = index, count, degree or count
    while nodes > 1:
        position, before = divmod(position, full_family)
        after = min(full_family, nodes - position * full_family) - before - 1
        path.append((position, take(before * width), take(after * width)))
        nodes = (nodes + full_family - 1) // full_family
    _require(reader.tell() <= MAX_OVERHEAD, "malformed")
    payload = reader.read()
    _require(len(payload) <= MAX_PAYLOAD, "malformed")

    key = key_id(public_key)
    _require(key_hint == key[0], "unknown_key")
    stream_id = _hash(b"sigcast/1/stream\0", stream.encode())[:31]
    _require(stream_hint == stream_id[0], "wrong_stream")

    suite = _hash(b"sigcast/1/suite\0", key, _uint(degree, 2), _uint(width, 1))
    context = _hash(b"sigcast/1/context\0", suite, block_id, salt)
    trailer = marks + sequence + _uint(index, 2) + _uint(is_piece, 1)
    node = _hash(b"\x00", context, stream_id, payload, trailer)
    for level, (position, left, right) in enumerate(path, start=1):
        if left or right:  # A family of one moves up unchanged.
            children = left + node[:width] + right
            node = _hash(b"\x01", context, bytes(31), children, _uint(level, 1), _uint(position, 2))
    block = _uint(end, 1) + block_id + _uint(count, 4) + salt
    message = b"sigcast/1/block\0" + suite + block + node

    # PyNaCl treats any other length as the caller's mistake, not as a bad signature.
    _require(len(signature) == 64, "bad_signature")
    try:
        # libsodium already applies the strict rules, so none is repeated here.
        VerifyKey(public_key).verify(message, signature)
    except BadSignatureError:
        raise Refused("bad_signature") from None
    return Content(payload, is_piece)


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise Refused(reason)


def _hash(*parts: bytes) -> bytes:
    return sha256(b"".join(parts)).digest()


def _uint(value: int, size: int) -> bytes:
    return value.to_bytes(size, "big")
