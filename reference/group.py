"""Verify a packet with a group's trailer, as docs/formats/groups.md specifies.

Freshness, replay and a tunnel's sessions are left to the caller.
The curve is py_ecc's, so a packet takes a second.
"""

import time
from dataclasses import dataclass
from functools import reduce
from hashlib import sha256, shake_256
from typing import Any

from py_ecc import optimized_bls12_381 as curve
from py_ecc.bls import g2_primitives as points
from py_ecc.bls.hash_to_curve import hash_to_G1

from . import armour
from .flow import Reader, Refused, climb, read_path, require, sha, uint
from .schemes import PublicKey, key_id

BLOCK, WINDOW, COVERED = range(3)
NAT, INCREMENTAL, TIED = 4, 8, 16
ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58

Point = Any


def label(name: str) -> bytes:
    return f"sigcast/1/{name}".encode() + b"\0"


def hash_to_point(name: str, message: bytes) -> Point:
    return hash_to_G1(message, label(name)[:-1], sha256)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Epoch:
    record: bytes
    # The first second in which earlier epochs are void.
    cutoff: int
    w: bytes
    bases: tuple[bytes, bytes] | None


@dataclass(frozen=True)
class Group:
    id: bytes
    incremental: bool
    opener: list[Point]
    epochs: list[Epoch]

    @classmethod
    def from_pem(cls, text: str) -> "Group":
        data = armour.section(text, "SIGCAST GROUP")
        reader = Reader(data)
        version, suite, _threshold, trustees = reader.take(4)
        issuer = PublicKey("ed25519", reader.take(32))
        require(version == 1 and issuer.verifies(label("group") + data[:-64], data[-64:]), "key")
        opener = [_point(reader.take(48)) for _ in range(3)]
        reader.take(96 * trustees)
        group_id, epochs = key_id("group", data[: reader.tell()]), []
        for _ in range(reader.number(2)):
            at, cutoff, w, bases = reader.tell(), reader.number(8), reader.take(96), None
            if reader.number(1) == 0:
                cutoff += reader.number(4)
                reader.take(32)
            else:
                reader.take(32)
                bases = reader.take(48), reader.take(48)
            epochs.append(Epoch(data[at : reader.tell()], cutoff, w, bases))
        return cls(group_id, suite == 1, opener, epochs)


def verify(
    packet: bytes, group: Group, arrived: int | None = None, accept_forgeable: bool = False
) -> bytes:
    """Return the packet without its trailer. Its header still counts that.

    `arrived` is the second in which it was captured, and by default the present one.
    """
    require(packet.endswith((b"SCG\x01", b"SCG\x02")), "unsigned")
    tie = packet[-41:-25] if packet[-1] == 2 else b""
    stated = (
        int.from_bytes(packet[2:4]) if packet[0] >> 4 == 4 else 40 + int.from_bytes(packet[4:6])
    )
    require(stated == len(packet), "malformed")
    footer = Reader(packet[-25:])
    hint, number, seconds = footer.take(8), footer.number(2), footer.number(8)
    count, index, flags = footer.take(3)
    require(hint == group.id[:8] and number < len(group.epochs), "unknown_key")
    require(bool(flags & INCREMENTAL) == group.incremental, "bad_signature")
    end = len(packet) - 25 - len(tie) - (1136 if group.incremental else 368)
    signature, form = packet[end : -25 - len(tie)], flags & ~(NAT | INCREMENTAL)
    leaves = count + 1 if form == BLOCK else count
    require(index == 0 if form == WINDOW else form <= COVERED and index < leaves, "malformed")

    measured = Reader(bytes(256))
    if form != WINDOW:
        read_path(measured, index, leaves, 2, 32)
    start = end - measured.tell() - (0, 32, 88)[form]
    require(start >= 20, "malformed")
    proof = Reader(packet[start:end])
    path = read_path(proof, index, leaves, 2, 32) if form != WINDOW else []
    own_t1, own_seconds = signature[:48], seconds
    if form == COVERED:
        own_t1, own_seconds = proof.take(48), proof.number(8)
    later = group.epochs[number + 1 :]
    latest = max(seconds, own_seconds, int(time.time()) if arrived is None else arrived)
    require(all(latest < each.cutoff for each in later), "outside_validity")
    require(accept_forgeable or not (later and later[0].bases), "outside_validity")

    mode = uint(flags & NAT | (TIED if tie else 0), 1) + tie
    stamp, own = (hint + uint(number, 2) + uint(t, 8) + mode for t in (seconds, own_seconds))
    digest = sha(label("group-leaf"), own, own_t1, steady(packet[:start], bool(flags & NAT)))
    context = sha(label("group-tree"), stamp, signature[:48], uint(leaves, 2))
    root = climb(sha(b"\0", context, bytes(31), digest, uint(index, 1)), path, context, 32)
    if form == BLOCK:
        message = sha(label("group-block"), stamp, uint(count, 1), root)
    else:
        signed = proof.take(32) + digest if form == WINDOW else root + proof.take(32)
        message = sha(label("group-window"), stamp, uint(count, 1), signed)
    require(_is_signed(group, number, message, signature), "bad_signature")
    return packet[:start]


def steady(packet: bytes, nat: bool) -> bytes:
    """The packet with zeros for all that may change in transit."""
    data = bytearray(packet)

    def zero(start: int, length: int) -> None:
        if start + length <= len(data):
            data[start : start + length] = bytes(length)

    if packet[0] >> 4 == 4:
        protocol, at, source = packet[9], 4 * (packet[0] & 15), [(12, 4), (4, 2)]
        require(20 <= at <= len(packet) and int.from_bytes(packet[6:8]) & 0x3FFF == 0, "malformed")
        options, is_whole = _options(packet, 20, at)
        require(is_whole and not {131, 137} & {kind for kind, _, _ in options}, "malformed")
        fields = [(s, n) for kind, s, n in options if kind not in (130, 133, 134, 148, 149)]
        fields += [(1, 3), (6, 3), (10, 2)]
    else:
        protocol, at, fields = _extensions(packet)
        data[0], source = 0x60, [(8, 16)]
    if nat:
        fields += source + _translated(packet, protocol, at)
    for field in fields:
        zero(*field)
    return bytes(data)


def pairing(*pairs: tuple[Point, Point]) -> bytes:
    """The product of the pairings of points of G1 and G2, encoded."""
    loops = [curve.pairing(right, left, final_exponentiate=False) for left, right in pairs]
    # py_ecc runs the loop for |z|, and its exponent lacks the factor 3.
    value = curve.final_exponentiate(reduce(lambda one, other: one * other, loops)).inv() ** 3
    low, high = value.coeffs[:6], value.coeffs[6:]
    # Its basis is the powers of w alone, where w^6 = 1 + i.
    parts = [(int(a) + int(b), int(b)) for a, b in zip(low, high, strict=True)]
    return b"".join(uint(number % curve.field_modulus, 48) for part in parts for number in part)


def _is_signed(group: Group, number: int, message: bytes, signature: bytes) -> bool:
    reader, epoch = Reader(signature), group.epochs[number]
    t1, t2, t3 = (_point(reader.take(48)) for _ in range(3))
    scalars = [reader.number(32) for _ in range(7)]
    require(max(scalars) < curve.curve_order, "bad_signature")
    (c, alpha, beta, x, delta1, delta2, y), (u, v, h) = scalars, group.opener
    g1, h1 = (hash_to_point(name, group.id) for name in ("group-g1", "group-h1"))
    if epoch.bases:
        g1, h1 = map(_point, epoch.bases)
    in_g1 = [
        _sum((alpha, u), (-c, t1)),
        _sum((beta, v), (-c, t2)),
        _sum((x, t1), (-delta1, u)),
        _sum((x, t2), (-delta2, v)),
    ]
    commitments = b"".join(map(points.G1_to_pubkey, in_g1)) + pairing(
        (_sum((x, t3), (-delta1 - delta2, h), (-y, h1), (-c, g1)), curve.G2),
        (_sum((c, t3), (-alpha - beta, h)), points.signature_to_G2(epoch.w)),  # type: ignore[arg-type]
    )
    key = sha(label("group-epoch"), group.id, uint(number, 2), epoch.record)
    commitment = sha(label("group-commitment"), signature[:144], commitments)
    drawn = shake_256(label("group-challenge") + key + message + commitment).digest(64)
    return c == int.from_bytes(drawn) % curve.curve_order and reader.read() in (b"", commitments)


def _point(encoded: bytes) -> Point:
    try:
        point = points.pubkey_to_G1(encoded)  # type: ignore[arg-type]
    except ValueError:
        raise Refused("bad_signature") from None
    require(not curve.is_inf(point) and points.subgroup_check(point), "bad_signature")
    return point


def _sum(*terms: tuple[int, Point]) -> Point:
    return reduce(curve.add, (curve.multiply(p, n % curve.curve_order) for n, p in terms))


def _options(packet: bytes, at: int, end: int) -> tuple[list[tuple[int, int, int]], bool]:
    """Each IPv4 or TCP option's kind, its data's start and length; and whether all are whole."""
    found: list[tuple[int, int, int]] = []
    while at < end and packet[at]:
        length = 1
        if packet[at] != 1:
            length = packet[at + 1] if at + 1 < end else 0
            if not 2 <= length <= end - at:
                return found, False
            found.append((packet[at], at + 2, length - 2))
        at += length
    return found, True


def _extensions(packet: bytes) -> tuple[int, int, list[tuple[int, int]]]:
    """IPv6's upper protocol, where that starts, and the fields before it that may change."""
    reader, fields = Reader(packet), [(1, 5), (7, 1)]
    protocol = reader.take(40)[6]
    while protocol in (0, 43, 44, 60):
        require(protocol != 43, "malformed")
        following, length = reader.take(2)
        if protocol == 44:
            require(int.from_bytes(reader.take(6)[:2]) & 0xFFF9 == 0, "malformed")
        else:
            start, options = reader.tell(), Reader(reader.take(8 * length + 6))
            while options.tell() < 8 * length + 6:
                kind = options.number(1)
                size = len(options.take(options.number(1))) if kind else 0
                fields += [(start + options.tell() - size, size)] if kind & 0x20 else []
        protocol = following
    return protocol, reader.tell(), fields


def _translated(packet: bytes, protocol: int, at: int) -> list[tuple[int, int]]:
    if protocol == UDP:
        return [(at, 2), (at + 6, 2)]
    if protocol in (ICMP, ICMPV6):
        echoes = (0, 8, 13, 14) if protocol == ICMP else (128, 129)
        return [(at + 2, 4 if packet[at:] and packet[at] in echoes else 2)]
    if protocol != TCP:
        return []
    end = at + 4 * (int.from_bytes(packet[at + 12 : at + 13]) >> 4)
    options = _options(packet, at + 20, end)[0] if end <= len(packet) else []
    return [(at, 2), (at + 16, 2)] + [(s, n) for kind, s, n in options if (kind, n) == (2, 2)]
