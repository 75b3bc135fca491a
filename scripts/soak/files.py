"""The files that restarted signers and verifiers continue, and what they must hold."""

import hashlib
import json
import struct
import subprocess
from pathlib import Path

from .outcome import Outcome
from .setting import PATIENCE, Setting
from .wire import Payload

PCAP_HEADER, RECORD_HEADER = 24, 16
# Ethernet, IPv4 and UDP.
FRAME_HEADERS = 42


class Tail:
    """Follows a file of lines or a capture while it grows."""

    def __init__(self, place: Path, endpoint: str) -> None:
        self.path, self.is_lines = place / endpoint.removeprefix("lines:"), ":" in endpoint
        self.begin()

    def begin(self) -> None:
        self.offset, self.digest = 0, hashlib.sha256()

    def read(self) -> list[bytes]:
        """The payloads that are new. One that is half written stays for later."""
        if not self.path.exists():
            return []
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            data = file.read()
        if self.is_lines:
            payloads, end = data.split(b"\n")[:-1], data.rfind(b"\n") + 1
        else:
            payloads, end = records(data, 0 if self.offset else PCAP_HEADER)
        self.offset += end
        self.digest.update(data[:end])
        return payloads

    def is_intact(self) -> bool:
        """Whether the file still begins with all that was read from it."""
        if not self.path.exists():
            return not self.offset
        with open(self.path, "rb") as file:
            return hashlib.sha256(file.read(self.offset)).digest() == self.digest.digest()

    def is_at_end(self) -> bool:
        return self.path.exists() and self.path.stat().st_size == self.offset


def records(data: bytes, at: int) -> tuple[list[bytes], int]:
    """The UDP payloads of a capture's whole records from `at` on, and where those end."""
    payloads = []
    while at + RECORD_HEADER <= len(data):
        end = at + RECORD_HEADER + struct.unpack_from("<I", data, at + 8)[0]
        if end > len(data):
            break
        payloads.append(data[at + RECORD_HEADER + FRAME_HEADERS : end])
        at = end
    return payloads, at if at <= len(data) else 0


def name_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


class Archive:
    """What a signer's files must hold: all that was seen signed, in order and once."""

    def __init__(self, setting: Setting, outcome: Outcome) -> None:
        self.setting, self.outcome = setting, outcome
        self.places: dict[bytes, int] = {}
        # A SIGKILL came before these were seen signed, so a file may have them or not.
        self.cut_off: set[bytes] = set()

    def feed(self, payload: Payload) -> None:
        self.places[name_of(payload.content)] = len(self.places)

    def excuse(self, payload: Payload) -> None:
        self.cut_off.add(name_of(payload.content))

    def audit(self, verify: str, file: str) -> None:
        place, fault = self.setting.place, self.outcome.fault
        output = "lines:audit.txt" if file.startswith("lines:") else "audit.pcap"
        arguments = f"{verify} --stream soak --report audit.json {file} {output}"
        process = self.setting.spawn(arguments, subprocess.PIPE)
        said = process.communicate(timeout=30 * PATIENCE)[1].decode()
        if process.returncode not in (0, 1):
            return fault("a signer's file does not verify", f"{file}: {said}")
        report = json.loads((place / "audit.json").read_text())
        tail = Tail(place, output)
        names = [name_of(content) for content in tail.read()]
        tail.path.unlink(missing_ok=True)

        if process.returncode != 0 or any(report["rejected"].values()) or report["duplicate"]:
            fault("a signer's file does not verify", f"{file}: {said}")
        whole = report.get("whole", {})
        if "--whole" in verify and (whole.get("holds"), whole.get("runs")) != (True, 1):
            fault("a signer's file is not one whole run", f"{file}: {whole}")

        places = [self.places.get(name, -1) for name in names]
        if -1 in places or places != sorted(set(places)):
            fault("a signer's file has payloads out of place", file)
        if missing := self.places.keys() - self.cut_off - set(names):
            first = min(self.places[name] for name in missing)
            fault("signed but not in the file", f"{file}: {len(missing)}, from number {first} on")
        self.outcome.counts["payloads verified in signers' files"] += len(names)
