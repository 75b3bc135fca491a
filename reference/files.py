"""Find and read the files that the command is given, as people really save them."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from . import armour
from .flow import Refused
from .forward import ForwardKey
from .schemes import PublicKey, parse_spki

AnyKey = PublicKey | ForwardKey
SIGNATURES = ".sigcast"
MAX_PROOF = 16 << 20
UNPACKERS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b\x08": gzip.decompress,
    b"\xfd7zXZ\0": lambda packed: _whole(lzma.LZMADecompressor, packed),
    **{b"BZh%d1AY&SY" % level: lambda it: _whole(bz2.BZ2Decompressor, it) for level in range(10)},
}
OTHER_COMPRESSION = {b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}


def text(file: bytes) -> bytes:
    """Return the file as UTF-8, without a byte-order mark."""
    if file.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return file.decode("utf-16", "replace").encode()
    return file.removeprefix(codecs.BOM_UTF8)


def start(path: Path) -> bytes:
    """Return enough to tell what kind of file this is."""
    if path.is_dir():
        return b""
    if not path.is_file():
        raise ValueError(f"{path} is no regular file; save it as one first")
    with path.open("rb") as file:
        return text(file.read(4096)).lstrip()


def small(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_PROOF + 1)
    if len(content) > MAX_PROOF:
        raise ValueError(f"{path} is larger than the limit of 16 MiB")
    return content


def unpacked(path: Path) -> bytes:
    file = path.read_bytes()
    if tool := OTHER_COMPRESSION.get(file[:4]):
        raise ValueError(f"{path} is compressed; unpack it with `{tool} -d` first")
    for magic, unpack in UNPACKERS.items():
        if file.startswith(magic):
            try:
                return unpack(file)
            except (OSError, EOFError, lzma.LZMAError, zlib.error):
                raise Refused("damaged_file") from None
    return file


def signatures_of(path: Path, may_be_rotated: bool) -> Path | None:
    """Return the directory whose log's name is the longest start of the file's."""
    name = path.name.removesuffix(SIGNATURES) if path.is_dir() else path.name
    ends = [found.start() for found in re.finditer("[._-]", name) if may_be_rotated]
    candidates = (path.with_name(name[:end] + SIGNATURES) for end in [len(name), *ends[::-1]])
    return next(filter(Path.is_dir, candidates), None)


def read_key(path: Path) -> AnyKey:
    try:
        scheme, encoded = parse_spki(_spki_in(small(path)))
        return ForwardKey.parse(encoded) if scheme == "forward" else PublicKey(scheme, encoded)
    except (ValueError, Refused, UnsupportedAlgorithm) as error:
        raise ValueError(f"{path} holds no usable public key ({error})") from None


def _spki_in(file: bytes) -> bytes:
    plain = text(file).replace(b"\\n", b"\n")
    labels = re.findall(rb"-----BEGIN ([A-Z ]+)-----", plain)
    if max(len(labels), file.replace(b"\0", b"").count(b"-----BEGIN ")) > 1:
        raise ValueError("it has several sections; keep one key in a file")
    label = labels[0] if labels else b""
    is_read = label in (b"CERTIFICATE", b"PUBLIC KEY")
    der = armour.section(plain.decode("ascii", "ignore"), label.decode()) if is_read else file
    if plain.lstrip().startswith(b"ssh-"):
        key: object = serialization.load_ssh_public_key(plain.strip())
    elif label == b"CERTIFICATE":
        key = x509.load_der_x509_certificate(der).public_key()
    elif label == b"PUBLIC KEY" or not label and der.startswith(b"\x30"):
        return der
    else:
        raise ValueError(f"found a {label.decode().lower()}" if label else "it is no PEM or DER")
    form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    return bytes(key.public_bytes(*form))  # type: ignore[attr-defined]


def _whole(kind: type[lzma.LZMADecompressor | bz2.BZ2Decompressor], packed: bytes) -> bytes:
    """The modules' own functions ignore what follows the last stream, which `zgrep` would show."""
    parts = []
    while packed:
        stream = kind()
        parts.append(stream.decompress(packed))
        if not stream.eof:
            raise EOFError
        packed = stream.unused_data
    return b"".join(parts)
