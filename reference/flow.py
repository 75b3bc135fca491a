"""Verify one sigcast packet, as docs/formats/packets.md specifies.

Freshness, replay, the joining of pieces and the wholeness of a recording are left to the caller.
"""

from dataclasses import dataclass
from hashlib import sha256
from io import BytesIO

from .schemes import Key

VERSIONS = {0xD: 1, 0xC: 2}
MARKS = ("start", "end")
NODE_WIDTHS = (32, 20, 16)
MAX_OVERHEAD = 65_536
MAX_PAYLOAD = 1_048_576

# For each level: the family's position, and its members to the left and to the right.
TreePath = list[tuple[int, bytes, bytes]]


class Refused(Exception):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


@dataclass(frozen=True)
class Piece:
    payload_id: bytes
    index: int
    count: int


@dataclass(frozen=True)
class Position:
    """Where a block stands in its run. A block with narrow nodes has no number."""

    run: int
    block: int | None

    @classmethod
    def from_salt(cls, salt: bytes, width: int = 32) -> "Position":
        if width == 32:
            return cls(int.from_bytes(salt[6:], "big"), int.from_bytes(salt[4:6], "big"))
        return cls(int.from_bytes(salt[8:], "big"), None)


@dataclass(frozen=True)
class Content:
    """A payload, a piece or a mark. Version 1 has no position."""

    data: bytes
    sequence: int
    piece: Piece | None
    mark: str | None
    position: Position | None
    # Its place in its block, and whether that block has the `end` flag.
    index: int
    count: int
    is_last: bool

    @property
    def is_piece(self) -> bool:
        return self.piece is not None


class Reader(BytesIO):
    """Reads fields in order, and refuses input that ends within one."""

    def take(self, size: int) -> bytes:
        field = self.read(size)
        require(len(field) == size, "malformed")
        return field

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "big")


def stream_id(stream: str) -> bytes:
    return sha(b"sigcast/1/stream\0", stream.encode())[:31]


def verify(datagram: bytes, key: Key, stream: str) -> Content:
    """Return what the packet carries, or raise Refused naming the first step that fails."""
    message, signature, content = claim(datagram, key, stream)
    require(key.verifies_at(signed_at(datagram), message, signature), "bad_signature")
    return content


def signed_at(datagram: bytes) -> int:
    return int.from_bytes(datagram[2:9], "big")


def claim(datagram: bytes, key: Key, stream: str) -> tuple[bytes, bytes, Content]:
    """Return the signed message, the signature and the content, without checking the signature."""
    require(len(datagram) > 0 and datagram[0] >> 4 in VERSIONS, "unsigned")
    reader = Reader(datagram)
    take, number = reader.take, reader.number

    flags = number(1)
    version, end, has_piece_fields = VERSIONS[flags >> 4], flags & 0x01, bool(flags & 0x02)
    width_code, degree = divmod(number(1), 64)
    require(width_code != 3, "malformed")
    width = NODE_WIDTHS[width_code]
    block_id, salt = uint(number(7), 8), take(12)
    key_hint, stream_hint, sequence = number(1), number(1), number(4)
    if flags & 0x04:
        index, count = number(2), number(2) + 1
        require(count > 16, "malformed")
    else:
        index, last = divmod(number(1), 16)
        count = last + 1
    require(index < count, "malformed")
    if degree == 1:
        degree = number(2)
        require(degree > 63, "malformed")
    signature_size = 64
    if flags & 0x08:
        signature_size = number(2)
        require(signature_size != 64, "malformed")
    piece_fields = take(12 if has_piece_fields else 0)
    piece, mark = _piece_or_mark(piece_fields, version) if piece_fields else (None, None)
    signature = take(signature_size)

    path = read_path(reader, index, count, degree, width)
    require(reader.tell() <= MAX_OVERHEAD, "malformed")
    payload = reader.read()
    require(len(payload) <= (0 if mark else MAX_PAYLOAD), "malformed")

    require(key_hint == key.id[0], "unknown_key")
    require(stream_hint == stream_id(stream)[0], "wrong_stream")

    suite = sha(b"sigcast/1/suite\0", key.id, uint(degree, 2), uint(width, 1))
    context = sha(b"sigcast/1/context\0", suite, block_id, salt)
    trailer = piece_fields + uint(sequence, 4) + uint(index, 2) + uint(has_piece_fields, 1)
    leaf = sha(b"\x00", context, stream_id(stream), payload, trailer)
    root = climb(leaf, path, context, width)
    block = uint(end, 1) + block_id + uint(count, 4) + salt
    message = b"sigcast/%d/block\0" % version + suite + block + root
    position = Position.from_salt(salt, width) if version == 2 else None
    content = Content(payload, sequence, piece, mark, position, index, count, bool(end))
    return message, signature, content


def _piece_or_mark(fields: bytes, version: int) -> tuple[Piece | None, str | None]:
    reader = Reader(fields)
    payload_id, index, count = reader.take(8), reader.number(2), reader.number(2)
    if version == 2 and count == 0:
        require(payload_id == bytes(8) and index < len(MARKS), "malformed")
        return None, MARKS[index]
    require(count >= 2 and index < count, "malformed")
    return Piece(payload_id, index, count), None


def read_path(reader: Reader, index: int, count: int, degree: int, width: int) -> TreePath:
    path: TreePath = []
    position, nodes, full_family = index, count, degree or count
    while nodes > 1:
        position, before = divmod(position, full_family)
        after = min(full_family, nodes - position * full_family) - before - 1
        path.append((position, reader.take(before * width), reader.take(after * width)))
        nodes = (nodes + full_family - 1) // full_family
    return path


def climb(leaf: bytes, path: TreePath, context: bytes, width: int) -> bytes:
    """Return the root that the path leads to from the leaf."""
    node = leaf
    for level, (position, left, right) in enumerate(path, start=1):
        if left or right:  # A family of one moves up unchanged.
            children = left + node[:width] + right
            node = sha(b"\x01", context, bytes(31), children, uint(level, 1), uint(position, 2))
    return node


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise Refused(reason)


def sha(*parts: bytes) -> bytes:
    return sha256(b"".join(parts)).digest()


def uint(value: int, size: int) -> bytes:
    return value.to_bytes(size, "big")
