"""Verify a manifest and restore it from shards and repairs, as docs/formats/detached.md specifies.

Freshness, replay and the matching of payloads to listings are left to the caller.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import xor

from .flow import MARKS, Position, Reader, climb, read_path, require, sha, stream_id, uint
from .schemes import Key

MAX_SIZE = 3_145_728
MAX_DATA = 16_384
MAX_MEMBERS = 8
MAX_COVERED = 64
MAX_REPAIRS = 64
NODE_WIDTH = 16
SLICE = 64
MODULUS = 1 << 16 | 1 << 5 | 1 << 3 | 1 << 2 | 1
BASIS = (
    *(0x0001, 0xACCA, 0x3C0E, 0x163E, 0xC582, 0xED2E, 0x914C, 0x4012),
    *(0x6C98, 0x10D8, 0x6A72, 0xB900, 0xFDB8, 0xFB34, 0xFF38, 0x991E),
)


@dataclass(frozen=True)
class Listing:
    stream_hint: int
    sequence: int
    digest: bytes


@dataclass(frozen=True)
class Mark:
    kind: str
    stream_id: bytes
    sequence: int


@dataclass(frozen=True)
class Manifest:
    end: bool
    holds_marks: bool
    position: Position | None
    key_hint: int
    block_id: int
    salt: bytes
    listings: tuple[Listing, ...]
    body: bytes
    signature: bytes

    @property
    def marks(self) -> list[Mark]:
        """The marks that it holds, without those of an unknown kind."""
        return [
            Mark(MARKS[listing.digest[0]], listing.digest[1:], listing.sequence)
            for listing in self.listings
            if self.holds_marks and listing.digest[0] < len(MARKS)
        ]


@dataclass(frozen=True)
class Shard:
    block_id: int
    salt: bytes
    size: int
    data: int
    total: int
    index: int
    content: bytes
    root: bytes


@dataclass(frozen=True)
class Repair:
    root: bytes
    index: int
    # For each manifest: the first eight bytes of its shards' root, and how many shards it has.
    members: tuple[tuple[bytes, int], ...]
    parity: bytes


def digest(payload: bytes, stream: str) -> bytes:
    inner = sha(b"sigcast/1/payload".ljust(64, b"\0"), payload)
    return sha(b"sigcast/1/listed".ljust(64, b"\0"), inner, stream_id(stream))


def parse_manifest(encoded: bytes) -> Manifest:
    """Return a well-formed manifest's fields, without checking its signature."""
    reader = Reader(encoded)
    take, number = reader.take, reader.number
    version, flags, key_hint = number(1), number(1), number(1)
    require((version == 1 and flags <= 1) or (version == 2 and flags <= 3), "malformed")
    block_id, salt, count = number(7), take(12), number(2) + 1
    listings: list[Listing] = []
    continuation = None
    while len(listings) < count:
        hint, first, length = number(1), number(4), number(2) + 1
        require(len(listings) + length <= count and (hint, first) != continuation, "malformed")
        listings += (Listing(hint, (first + i) % 2**32, take(32)) for i in range(length))
        continuation = (hint, (first + length) % 2**32)
    body = encoded[: reader.tell()]
    return Manifest(
        end=bool(flags & 0x01),
        holds_marks=bool(flags & 0x02),
        position=Position.from_salt(salt) if version == 2 else None,
        key_hint=key_hint,
        block_id=block_id,
        salt=salt,
        listings=tuple(listings),
        body=body,
        signature=reader.read(),
    )


def verify_manifest(encoded: bytes, key: Key) -> Manifest:
    """Return the manifest if the key has signed it, or raise Refused."""
    manifest = parse_manifest(encoded)
    require(manifest.key_hint == key.id[0], "unknown_key")
    message = signed_message(manifest, key)
    require(key.verifies_at(manifest.block_id, message, manifest.signature), "bad_signature")
    return manifest


def signed_message(manifest: Manifest, key: Key) -> bytes:
    return b"sigcast/1/manifest\0" + key.id + sha(b"sigcast/1/manifest-body\0", manifest.body)


def parse_shard(datagram: bytes, letter: bytes = b"M") -> Shard:
    """Return a shard's fields and the root that its path gives, or raise Refused."""
    reader = Reader(datagram)
    take, number = reader.take, reader.number
    require(take(4) == b"\xe1SC" + letter, "malformed")
    _key_hint, block_id, salt = number(1), number(7), take(12)
    size, data, total, index = number(4), number(2), number(2), number(2)
    require(1 <= data <= MAX_DATA and data <= size <= MAX_SIZE, "malformed")
    require(data <= total <= 3 * data + 32 and index < total, "malformed")
    path = read_path(reader, index, total, degree=2, width=NODE_WIDTH)
    content = reader.read()
    require(len(content) == (size + 2 * data - 1) // (2 * data) * 2, "malformed")
    context = sha(b"sigcast/1/shards\0", datagram[:32])
    leaf = sha(b"\x00", context, bytes(31), content, uint(index, 2))
    root = climb(leaf, path, context, NODE_WIDTH)
    return Shard(block_id, salt, size, data, total, index, content, root)


def restore(shards: Iterable[Shard]) -> bytes:
    """Return the manifest, not yet verified, from any `data` shards of one root."""
    shards = list(shards)
    encoded, first = decode(shards), shards[0]
    manifest = parse_manifest(encoded)
    require((manifest.block_id, manifest.salt) == (first.block_id, first.salt), "malformed")
    return encoded


def decode(shards: Iterable[Shard]) -> bytes:
    """Return whatever the shards carry."""
    shards = list(shards)
    require(len({shard.root for shard in shards}) <= 1, "mixed_shards")
    contents = {shard.index: shard.content for shard in shards}
    require(bool(shards) and len(contents) >= shards[0].data, "too_few_shards")
    return b"".join(_recover(contents, shards[0].data))[: shards[0].size]


def parse_repair(datagram: bytes) -> Repair:
    """Return a repair's fields, or raise Refused."""
    shard = parse_shard(datagram, b"R")
    require(shard.data == shard.total <= MAX_REPAIRS, "malformed")
    reader = Reader(shard.content)
    members = tuple((reader.take(8), reader.number(1)) for _ in range(reader.number(1)))
    reader.take(reader.tell() % 2)
    counts, parity = [count for _, count in members], reader.read()
    require(1 <= len(members) <= MAX_MEMBERS and bool(parity), "malformed")
    require(min(counts) >= 1 and sum(counts) <= MAX_COVERED, "malformed")
    return Repair(shard.root, shard.index, members, parity)


def mend(repairs: Iterable[Repair], datagrams: Iterable[bytes]) -> list[bytes]:
    """Return all the shards that repairs of one root cover, given the manifest shards that came.

    The result is no more authentic than any shard that arrives.
    """
    repairs = list(repairs)
    require(bool(repairs), "too_few_shards")
    require(len({repair.root for repair in repairs}) == 1, "mixed_shards")
    length = len(repairs[0].parity)
    require(all(len(repair.parity) == length for repair in repairs), "malformed")
    came = {
        (shard.root[:8], shard.index): each for each in datagrams for shard in [parse_shard(each)]
    }
    covered = [(root, index) for root, count in repairs[0].members for index in range(count)]
    symbols = {
        at: (uint(len(came[name]), 2) + came[name]).ljust(length, b"\0")
        for at, name in enumerate(covered)
        if name in came
    }
    require(all(len(symbol) == length for symbol in symbols.values()), "malformed")
    symbols |= {len(covered) + repair.index: repair.parity for repair in repairs}
    require(len(symbols) >= len(covered), "too_few_shards")
    return [
        reader.take(reader.number(2)) for reader in map(Reader, _recover(symbols, len(covered)))
    ]


def _recover(symbols: dict[int, bytes], data: int) -> list[bytes]:
    """Return symbols 0 to `data` - 1 from any `data` symbols. Parity is numbered from `data` on."""
    length = len(next(iter(symbols.values())))
    k = 1 << (data - 1).bit_length()
    points = {_element(i): [0] * (length // 2) for i in range(data, k)}
    for index in sorted(symbols)[:data]:
        argument = index if index < data else k + index - data
        points[_element(argument)] = _unpack(symbols[index])
    return [symbols.get(i) or _pack(_interpolate(points, _element(i))) for i in range(data)]


def _interpolate(points: dict[int, list[int]], at: int) -> list[int]:
    """Evaluate one polynomial per position by Lagrange's formula. Sum and difference are XOR."""
    terms = []
    for x, values in points.items():
        numerator = reduce(_multiply, (at ^ other for other in points if other != x), 1)
        denominator = reduce(_multiply, (x ^ other for other in points if other != x), 1)
        weight = _multiply(numerator, _invert(denominator))
        terms.append([_multiply(weight, value) for value in values])
    return [reduce(xor, position) for position in zip(*terms, strict=True)]


def _multiply(a: int, b: int) -> int:
    product = 0
    for bit in reversed(range(16)):
        product = product << 1 ^ (a if b >> bit & 1 else 0)
        if product >> 16:
            product ^= MODULUS
    return product


def _invert(a: int) -> int:
    """Return a to the power of 2^16 - 2, which is 2 + 4 + ... + 2^15."""
    inverse = 1
    for _ in range(15):
        a = _multiply(a, a)
        inverse = _multiply(inverse, a)
    return inverse


def _element(number: int) -> int:
    return reduce(xor, (term for bit, term in enumerate(BASIS) if number >> bit & 1), 0)


_NUMBERS = {_element(number): number for number in range(1 << 16)}


def _unpack(content: bytes) -> list[int]:
    elements: list[int] = []
    for start in range(0, len(content), SLICE):
        part = content[start : start + SLICE]
        half = len(part) // 2
        elements += (_element(part[j] | part[half + j] << 8) for j in range(half))
    return elements


def _pack(elements: list[int]) -> bytes:
    content = bytearray()
    for start in range(0, len(elements), SLICE // 2):
        numbers = [_NUMBERS[element] for element in elements[start : start + SLICE // 2]]
        content += bytes(n & 0xFF for n in numbers) + bytes(n >> 8 for n in numbers)
    return bytes(content)
