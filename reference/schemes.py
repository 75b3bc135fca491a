"""Public keys and signatures of every scheme in docs/formats/packets.md."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import Protocol

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, mldsa, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_der_public_key
from nacl.bindings import crypto_core_ed25519_add
from nacl.exceptions import BadSignatureError
from nacl.signing import VerifyKey

from . import armour, effs

P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
OWN_ARC = "1.2.840.113556.1.8000.2554.36565.47784.1616.18778.33342.4226805.15556272"
BIT_STRING, NULL, OID, SEQUENCE = 0x03, 0x05, 0x06, 0x30

# Takes a message and a signature. It refuses by returning False or with its library's exception.
Check = Callable[[bytes, bytes], bool]


@dataclass(frozen=True)
class PublicKey:
    scheme: str
    encoded: bytes

    def __post_init__(self) -> None:
        if self.scheme not in LOADERS:
            raise ValueError("unknown scheme")
        LOADERS[self.scheme](self.encoded)  # So that a bad key is not taken for a bad signature.

    @classmethod
    def from_pem(cls, text: str) -> "PublicKey":
        """Read an SPKI public key, or raise ValueError."""
        return cls(*read_spki(text))

    @property
    def id(self) -> bytes:
        return key_id(self.scheme, self.encoded)

    @property
    def signature_size(self) -> int:
        if self.scheme == "rsa":
            return len(_split(_split(self.encoded)[0])[0].lstrip(b"\0"))
        if self.scheme == "effs":
            key = effs.Key.parse(self.encoded)
            return key.challenge_size + (2 * key.t - 1) * key.width
        return {"ml-dsa-44": 2420, "ml-dsa-65": 3309, "ml-dsa-87": 4627}.get(self.scheme, 64)

    def verifies_at(self, _time: int, message: bytes, signature: bytes) -> bool:
        """Only a forward-secure key depends on the time."""
        return self.verifies(message, signature)

    def verifies(self, message: bytes, signature: bytes) -> bool:
        try:
            return LOADERS[self.scheme](self.encoded)(message, signature)
        except (BadSignatureError, InvalidSignature):
            return False


class Key(Protocol):
    """What signs blocks and manifests."""

    @property
    def id(self) -> bytes: ...

    @property
    def signature_size(self) -> int: ...

    def verifies_at(self, time: int, message: bytes, signature: bytes, /) -> bool: ...


def read_spki(text: str) -> tuple[str, bytes]:
    """Return the scheme and the public key, or raise ValueError."""
    return parse_spki(armour.section(text, "PUBLIC KEY"))


def parse_spki(spki: bytes) -> tuple[str, bytes]:
    algorithm, rest = _split(_split(spki)[0])
    encoded = _split(rest)[0][1:]
    # DER has one encoding, so writing the key again checks every tag and length.
    if algorithm not in _SCHEMES or spki != _spki(algorithm, encoded):
        raise ValueError("not the SPKI of a known scheme")
    return _SCHEMES[algorithm], encoded


def key_id(scheme: str, encoded: bytes) -> bytes:
    return sha256(b"sigcast/1/key\0" + bytes([len(scheme)]) + scheme.encode() + encoded).digest()


def _ed25519(encoded: bytes) -> Check:
    key = VerifyKey(encoded)
    try:
        # Adding takes only curve points, and three doublings take one of small order to neutral.
        point = encoded
        for _ in range(3):
            point = crypto_core_ed25519_add(point, point)
    except RuntimeError:
        raise ValueError("not a curve point") from None
    if (
        point == (1).to_bytes(32, "little")
        or int.from_bytes(encoded, "little") % 2**255 >= 2**255 - 19
    ):
        raise ValueError("of small order, or not canonical")
    # PyNaCl treats any other length as the caller's mistake, not as a bad signature.
    # libsodium already applies the strict rules, so none is repeated here.
    return lambda message, signature: (
        len(signature) == 64 and key.verify(message, signature) == message
    )


def _p256(encoded: bytes) -> Check:
    if len(encoded) != 65 or encoded[0] != 4:
        raise ValueError("not an uncompressed point")
    key = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), encoded)

    def check(message: bytes, signature: bytes) -> bool:
        r, s = int.from_bytes(signature[:32], "big"), int.from_bytes(signature[32:], "big")
        if len(signature) != 64 or s > P256_ORDER // 2:
            return False
        key.verify(encode_dss_signature(r, s), message, ec.ECDSA(SHA256()))
        return True

    return check


def _rsa(encoded: bytes) -> Check:
    key = load_der_public_key(_spki(_RSA, encoded))
    if not isinstance(key, rsa.RSAPublicKey) or not 2048 <= key.key_size <= 4096:
        raise ValueError("not an RSA key of 2048 to 4096 bits")
    if key.public_numbers().e > 2**33:
        raise ValueError("the exponent is too long")

    def check(message: bytes, signature: bytes) -> bool:
        if len(signature) != (key.key_size + 7) // 8:
            return False
        key.verify(signature, message, padding.PSS(padding.MGF1(SHA256()), 32), SHA256())
        return True

    return check


def _ml_dsa(
    kind: type[mldsa.MLDSA44PublicKey | mldsa.MLDSA65PublicKey | mldsa.MLDSA87PublicKey],
    encoded: bytes,
) -> Check:
    key = kind.from_public_bytes(encoded)

    def check(message: bytes, signature: bytes) -> bool:
        key.verify(signature, message)
        return True

    return check


def _effs(encoded: bytes) -> Check:
    return partial(effs.verify, effs.Key.parse(encoded))


def _der(tag: int, content: bytes) -> bytes:
    size = len(content)
    if size < 0x80:
        return bytes([tag, size]) + content
    length = size.to_bytes((size.bit_length() + 7) // 8, "big")
    return bytes([tag, 0x80 | len(length)]) + length + content


def _split(der: bytes) -> tuple[bytes, bytes]:
    """Return the content of the first element, and what follows it."""
    _tag, size = der[:2]
    start = 2
    if size >= 0x80:
        start += size - 0x80
        size = int.from_bytes(der[2:start], "big")
    return der[start : start + size], der[start + size :]


def _oid(dotted: str) -> bytes:
    first, second, *others = map(int, dotted.split("."))
    content = bytearray()
    for arc in (40 * first + second, *others):
        content += bytes(0x80 | arc >> at & 0x7F for at in range(7, arc.bit_length(), 7))[::-1]
        content.append(arc & 0x7F)
    return _der(OID, bytes(content))


def _spki(algorithm: bytes, encoded: bytes) -> bytes:
    return _der(SEQUENCE, _der(SEQUENCE, algorithm) + _der(BIT_STRING, b"\0" + encoded))


_RSA = _oid("1.2.840.113549.1.1.1") + _der(NULL, b"")
_SCHEMES = {
    _oid("1.3.101.112"): "ed25519",
    _oid("1.2.840.10045.2.1") + _oid("1.2.840.10045.3.1.7"): "p256",
    _RSA: "rsa",
    _oid("2.16.840.1.101.3.4.3.17"): "ml-dsa-44",
    _oid("2.16.840.1.101.3.4.3.18"): "ml-dsa-65",
    _oid("2.16.840.1.101.3.4.3.19"): "ml-dsa-87",
    _oid(f"{OWN_ARC}.1"): "effs",
    _oid(f"{OWN_ARC}.2"): "forward",
}
LOADERS: dict[str, Callable[[bytes], Check]] = {
    "ed25519": _ed25519,
    "p256": _p256,
    "rsa": _rsa,
    "ml-dsa-44": partial(_ml_dsa, mldsa.MLDSA44PublicKey),
    "ml-dsa-65": partial(_ml_dsa, mldsa.MLDSA65PublicKey),
    "ml-dsa-87": partial(_ml_dsa, mldsa.MLDSA87PublicKey),
    "effs": _effs,
}
