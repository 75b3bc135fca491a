"""Verify evidence, a receipt, an issued document, signed lines or a log.

Exit status: 0 if it holds, 1 if it is refused, and 2 for anything else.
"""

import argparse
import hashlib
import json
import sys
import traceback
from datetime import UTC, datetime, timedelta
from pathlib import Path

from . import evidence, files, lines, log, receipt
from .files import AnyKey
from .flow import Refused, require, sha
from .schemes import PublicKey

Facts = dict[str, object]
TYPES = ("evidence", "receipt", "document", "lines", "log")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LAST_DATE = datetime.max.replace(tzinfo=UTC)


def date(micros: int) -> str:
    since = min(timedelta(microseconds=micros), LAST_DATE - EPOCH)
    return f"{EPOCH + since:%Y-%m-%dT%H:%M:%S.%fZ}"


def payload_facts(payload: bytes) -> Facts:
    return {"payload_length": len(payload), "payload_sha256": sha(payload).hex()}


def check_evidence(file: bytes, key: AnyKey, stream: str | None) -> Facts:
    facts: Facts
    if file.startswith(log.EVIDENCE_MAGIC):
        head, line, payload = log.verify_evidence(file, key)
        name, facts = head.name, {"log": head.name, "line": line, "signed_at": date(head.time)}
    else:
        payload, name = evidence.verify(file, key), evidence.stream_of(file)
        facts = {"stream": name}
    require(stream in (None, name), "wrong_stream")
    return {"type": "evidence", **facts, **payload_facts(payload)}


def check_receipt(file: bytes, document: Path | None, key: AnyKey, nonce: bytes | None) -> Facts:
    """Without a document, the file is an issued one."""
    if not isinstance(key, PublicKey):
        raise Refused("unknown_key")
    if document:
        with document.open("rb") as opened:
            digest = hashlib.file_digest(opened, "sha256").digest()
        statement = receipt.verify(files.text(file), key, receipt.RECEIPT, digest, nonce)
    else:
        digest = sha(receipt.verify_document(file, key, nonce))
        statement = receipt.verify(file.partition(b"\n")[0], key, receipt.DOCUMENT, digest, nonce)
    kind = {"type": "receipt", "file": str(document)} if document else {"type": "document"}
    return {**kind, "signed_at": date(statement.time), "sha256": digest.hex()}


def check_log(directory: Path, paths: list[Path], key: AnyKey) -> Facts:
    name = directory.name.removesuffix(files.SIGNATURES)
    segments = sorted(directory.glob("[0-9]*.sig"), key=lambda path: (len(path.name), path.name))
    signatures = b"".join(path.read_bytes() for path in segments)
    texts = [files.unpacked(path) for path in dict.fromkeys(paths) if path != directory]
    verified, unsigned, head = log.verify_unordered(signatures, texts, key)
    require(head.name == name, "other_log")
    counts = {"verified_lines": verified, "not_yet_signed": unsigned}
    return {"type": "log", "log": name, **counts, "last_signed_at": date(head.time)}


def check(given: argparse.Namespace, key: AnyKey) -> Facts:
    paths: list[Path] = given.files
    for path in paths:
        path.stat()
    first, start = paths[0], files.start(paths[0])
    if len(paths) == 2 and files.start(paths[1]).startswith(receipt.PREFIX):
        return check_receipt(files.small(paths[1]), first, key, given.nonce)
    is_proof = start.startswith((evidence.MAGIC, log.EVIDENCE_MAGIC, receipt.PREFIX))
    is_lines = lines.starts_with_packet(start)
    # A proof may be named like a rotation of a log.
    directory = files.signatures_of(first, may_be_rotated=not (is_proof or is_lines))
    beside = first.with_name(f"{first.name}.receipt")
    if len(paths) == 1 and given.type in (None, "receipt") and beside.exists():
        stored = files.small(beside)
        if given.type or not (directory or is_proof or is_lines):
            print(
                f"note: {str(beside)!r} is checked, which vouches for no content", file=sys.stderr
            )
            return check_receipt(stored, first, key, given.nonce)
        if receipt.names(files.text(stored), key.id):
            raise ValueError(f"{first} is signed, and has a receipt too; choose with --type")
    if directory:
        return check_log(directory, paths, key)
    if len(paths) == 2 and not paths[1].is_dir():
        return check_receipt(files.small(paths[1]), first, key, given.nonce)
    if len(paths) > 1:
        raise ValueError("give one file, a document and then its receipt, or the files of one log")
    if start.startswith(receipt.PREFIX):
        document = first.with_suffix("") if first.suffix == ".receipt" else None
        file = files.small(first)
        if not document and receipt.claimed_kind(files.text(file)) == receipt.RECEIPT:
            raise ValueError(f"{first} is a receipt; give its document, and then the receipt")
        return check_receipt(file, document, key, given.nonce)
    if is_proof:
        return check_evidence(files.small(first), key, given.stream)
    text = files.text(files.unpacked(first))
    if not text.split():
        raise ValueError(f"{first} is empty")
    payloads = lines.verify(text, key, given.stream or "", given.partial)
    return {"type": "lines", "stream": given.stream or "", "payloads": len(payloads)}


def nonce(digits: str) -> bytes:
    if len(digits) != 64:
        raise argparse.ArgumentTypeError("a nonce has 64 hexadecimal digits")
    return bytes.fromhex(digits)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("sigcast-reference", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--key", type=Path, required=True, metavar="NAME.pub", help="the signer's public key")
    add("files", type=Path, nargs="+", metavar="FILE", help="a proof, or all files of a log")
    add("--type", choices=TYPES, help="refuse a proof of any other type")
    add("--stream", metavar="NAME", help="the stream that lines or evidence must be signed for")
    add("--nonce", type=nonce, metavar="HEX", help="the nonce that a receipt must have")
    add("--partial", action="store_true", help="accept an extract of signed lines")
    return parser.parse_args()


def main() -> int:
    given = arguments()
    try:
        key = files.read_key(given.key)
        facts = check(given, key)
        require(given.type in (None, facts["type"]), "other_kind")
        # An option that was ignored must not pass for one that was checked.
        require(given.nonce is None or facts["type"] in ("receipt", "document"), "other_kind")
        require(given.stream in (None, facts.get("stream", facts.get("log"))), "wrong_stream")
    except Refused as refusal:
        print(json.dumps({"verified": False, "reason": refusal.reason}))
        print(f"error: {str(given.files[0])!r} is refused: {refusal.reason}", file=sys.stderr)
        return 1
    except (OSError, ValueError, MemoryError) as error:
        print(f"error: {error or 'the files do not fit in memory'}", file=sys.stderr)
        return 2
    except Exception:
        traceback.print_exc()
        return 2
    print(json.dumps({"verified": True, "key_id": key.id[:8].hex(), **facts}))
    return 0


if __name__ == "__main__":
    sys.exit(main())
