"""Verify an eFFS signature, as docs/formats/effs.md specifies."""

from dataclasses import dataclass
from hashlib import sha256, shake_256
from itertools import pairwise
from math import isqrt, prod

HEADER = 7


@dataclass(frozen=True)
class Key:
    bits: int
    k: int
    t: int
    n: int
    v: tuple[int, ...]
    encoded: bytes

    @classmethod
    def parse(cls, encoded: bytes) -> "Key":
        """Return the public key, or raise ValueError if a reader must refuse it."""
        if len(encoded) < HEADER or encoded[0] != 1:
            raise ValueError("not an eFFS key of version 1")
        bits, k, t = _numbers(encoded[1:HEADER], 2)
        if bits not in range(2048, 8192 + 1, 256) or k > 1024 or t > 128 or k * t < 128:
            raise ValueError("parameters out of range")
        end = HEADER + bits // 8
        if len(encoded) != end + 2 * k:
            raise ValueError("wrong length")
        n, v = int.from_bytes(encoded[HEADER:end], "big"), _numbers(encoded[end:], 2)
        if n.bit_length() != bits or n % 4 != 1:
            raise ValueError("bad modulus")
        rising = all(a < b for a, b in pairwise(v))
        if not rising or not all(_is_prime(value) and _jacobi(value, n) == 1 for value in v):
            raise ValueError("bad public values")
        return cls(bits, k, t, n, tuple(v), encoded)

    @property
    def width(self) -> int:
        return self.bits // 8

    @property
    def challenge_size(self) -> int:
        return (self.k * self.t + 7) // 8


def challenge(key: Key, commitments: list[int], message: bytes) -> bytes:
    key_hash = sha256(b"sigcast/1/effs-key\0" + key.encoded).digest()
    rows = b"".join(x.to_bytes(key.width, "big") for x in commitments)
    d = sha256(b"sigcast/1/effs-challenge\0" + key_hash + rows + message).digest()
    count, size = key.k * key.t, key.challenge_size
    if count > 256:
        d = shake_256(b"sigcast/1/effs-expand\0" + d).digest(size)
    spare = 8 * size - count
    return (int.from_bytes(d[:size], "big") >> spare << spare).to_bytes(size, "big")


def commitment(key: Key, b: bytes, row: int, y: int) -> int:
    """Return the z that the answer Y gives for this row of the challenge."""
    bits = enumerate(key.v, start=row * key.k)
    product = prod(value for at, value in bits if b[at // 8] & 0x80 >> at % 8)
    return (y * pow(2, -key.bits, key.n)) ** 2 * product % key.n


def verify(key: Key, message: bytes, signature: bytes, level: int | None = None) -> bool:
    """Check the first `level` rows, or all of them."""
    level = key.t if level is None else level
    if not 1 <= level <= key.t:
        raise ValueError("level out of range")
    size = key.challenge_size
    if len(signature) != size + (2 * key.t - 1) * key.width:
        return False
    b, numbers = signature[:size], _numbers(signature[size:], key.width)
    answers, carried = numbers[: key.t], numbers[key.t :]
    if not all(1 <= y <= (key.n - 1) // 2 for y in answers):
        return False
    if not all(0 < x < key.n for x in carried):
        return False
    first = commitment(key, b, 0, answers[0])
    if first == 0 or b != challenge(key, [first, *carried], message):
        return False
    return all(commitment(key, b, row, answers[row]) == carried[row - 1] for row in range(1, level))


def _numbers(data: bytes, size: int) -> list[int]:
    return [int.from_bytes(data[at : at + size], "big") for at in range(0, len(data), size)]


def _is_prime(number: int) -> bool:
    return number > 1 and all(number % divisor for divisor in range(2, isqrt(number) + 1))


def _jacobi(a: int, n: int) -> int:
    sign = 1
    while a := a % n:
        while a % 2 == 0:
            a //= 2
            if n % 8 in (3, 5):
                sign = -sign
        if a % 4 == n % 4 == 3:
            sign = -sign
        a, n = n, a
    return sign if n == 1 else 0
