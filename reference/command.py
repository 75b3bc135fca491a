"""Verify a signed command, as docs/formats/commands.md specifies.

Freshness, order and replay are left to the caller.
"""

from dataclasses import dataclass
from hashlib import shake_256
from ipaddress import IPv4Address, IPv6Address
from math import prod

from . import armour
from .flow import Reader, Refused, require, sha, stream_id, uint
from .schemes import key_id

ONE_OF, RANGE, IPV4, IPV6, BYTES, TEXT = range(6)
LARGEST_TABLE = 4096

Value = bool | int | str


@dataclass(frozen=True)
class Field:
    name: str
    kind: int
    optional: bool
    # The highest code, or for free-form content its longest length.
    last: int
    least: int = 0
    listed: tuple[Value, ...] = ()

    @property
    def width(self) -> int:
        return (self.last.bit_length() + 7) // 8

    @property
    def size(self) -> int:
        return 0 if self.kind in (BYTES, TEXT) else self.last + 1 + self.optional

    def read(self, reader: Reader) -> tuple[int | None, Value | None]:
        """Return the code and the value, which are None if it is absent."""
        presence = reader.number(1) if self.optional else 1
        require(presence <= 1, "malformed")
        if not presence:
            return None, None
        code = reader.number(self.width if self.size else 2)
        require(code <= self.last, "malformed")
        if self.kind == ONE_OF:
            return code, self.listed[code]
        if self.kind == RANGE:
            return code, self.least + code
        if self.kind in (IPV4, IPV6):
            return code, str(IPv4Address(code) if self.kind == IPV4 else IPv6Address(code))
        content = reader.take(code)
        return code, content.hex() if self.kind == BYTES else _text(content)


@dataclass(frozen=True)
class Key:
    id: bytes
    width: int
    n: int
    fields: tuple[Field, ...]

    @classmethod
    def from_pem(cls, text: str) -> "Key":
        stored = armour.section(text, "SIGCAST COMMAND PUBLIC KEY")
        encoded, reader = stored[:-32], Reader(stored[:-32])
        require(sha(b"sigcast/1/command-file\0", encoded) == stored[-32:], "malformed")
        version, bits = reader.number(1), reader.number(2)
        require(version == 1 and bits in range(2048, 4097, 256), "malformed")
        n, _table_id = reader.number(bits // 8), reader.take(16)
        fields = tuple(_field(reader) for _ in range(reader.number(1)))
        require(n.bit_length() == bits and n % 2 == 1 and not reader.read(), "malformed")
        return cls(key_id("command", encoded), bits // 8, n, fields)

    def hash(self, *parts: bytes) -> int:
        stream = shake_256(b"sigcast/1/command-factor\0" + self.id + b"".join(parts))
        return int.from_bytes(stream.digest(self.width + 16), "big") % self.n


def verify(datagram: bytes, key: Key, stream: str) -> dict[str, Value]:
    """Return the command as its JSON object, or raise Refused."""
    values, cube = decode(datagram, key, stream)
    s = int.from_bytes(datagram[38 : 38 + key.width], "big")
    require(0 < s < key.n and pow(s, 3, key.n) == cube, "bad_signature")
    return values


def decode(datagram: bytes, key: Key, stream: str) -> tuple[dict[str, Value], int]:
    """Return the unverified values, and what the signature's cube must be."""
    require(datagram.startswith(b"\xe2SC"), "unsigned")
    require(len(datagram) <= 1452, "malformed")
    reader = Reader(datagram[3:])
    key_hint, stream_hint = reader.take(4), reader.take(1)
    time, number, mask = reader.number(7), reader.take(7), reader.take(16)
    require(key_hint == key.id[:4], "unknown_key")
    require(stream_hint == stream_id(stream)[:1], "wrong_stream")
    _signature, body = reader.take(key.width), datagram[38 + key.width :]
    read = [(field, *field.read(reader)) for field in key.fields]
    require(not reader.read(), "malformed")

    positions = [time // 1024 % 1024, time % 1024, *_positions([each[:2] for each in read])]
    if not all(field.size for field in key.fields):
        positions += sha(b"sigcast/1/command-content\0", key.id, mask, body)
    factors = [key.hash(b"\x01", uint(table, 2), uint(at, 2)) for table, at in enumerate(positions)]
    masked = key.hash(b"\x00", stream_id(stream), uint(time >> 20, 7), number, mask)
    values = {field.name: value for field, _, value in read if value is not None}
    return values, masked * prod(factors) % key.n


def _positions(codes: list[tuple[Field, int | None]]) -> list[int]:
    """In the tables of the small fields, and then of the wide ones."""
    sizes: list[int] = []
    small: list[int] = []
    wide: list[int] = []
    for field, code in codes:
        if field.size > LARGEST_TABLE:
            digits = list(uint(code or 0, field.width))
            top = digits[0] if code is not None else uint(field.last, field.width)[0] + 1
            wide += [top, *digits[1:]]
        elif field.size > 1:
            if all(size * field.size > LARGEST_TABLE for size in sizes):
                sizes, small = [*sizes, 1], [*small, 0]
            at = next(at for at, size in enumerate(sizes) if size * field.size <= LARGEST_TABLE)
            sizes[at] *= field.size
            small[at] = small[at] * field.size + (field.last + 1 if code is None else code)
    return small + wide


def _field(reader: Reader) -> Field:
    def integer() -> int:
        return int.from_bytes(reader.take(8), "big", signed=True)

    def text() -> str:
        return _text(reader.take(reader.number(1)))

    name, (optional, kind) = text(), divmod(reader.number(1), 0x80)
    require(kind <= TEXT, "malformed")
    if kind == ONE_OF:
        readers = (lambda: bool(reader.number(1)), integer, text)
        listed = tuple(readers[reader.number(1)]() for _ in range(reader.number(2)))
        return Field(name, kind, bool(optional), len(listed) - 1, listed=listed)
    if kind == RANGE:
        least, most = integer(), integer()
        return Field(name, kind, bool(optional), most - least, least)
    last = {IPV4: 2**32 - 1, IPV6: 2**128 - 1}.get(kind) or reader.number(2)
    return Field(name, kind, bool(optional), last)


def _text(encoded: bytes) -> str:
    try:
        return encoded.decode()
    except UnicodeDecodeError:
        raise Refused("malformed") from None
