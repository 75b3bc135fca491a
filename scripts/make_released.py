#!/usr/bin/env python3
"""Makes a release's files in every format, which tests/test_released.py opens ever after.

    scripts/make_released.py target/release/sigcast tests/released/VERSION

It needs faketime. Each part of the set has a `cases.json`, which says what its files must give.
"""

import argparse
import base64
import contextlib
import gzip
import hashlib
import http.client
import ipaddress
import json
import os
import re
import shlex
import shutil
import signal
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Case = dict[str, Any]

# 2025-01-01. A set is dated in the past, so that no later test meets a file from its future.
START = 1_735_689_600
HOUR = 3600
LINES = b"one\n\ncarriage return\r\n\xff\x00 no text\n" + "fünf\n".encode()
TOKEN = "a-public-token-for-tests"
NO_BOOT = "00000000-0000-0000-0000-000000000000"

SCHEMES = {
    "ed25519": "",
    "p256": "--scheme p256",
    "rsa": "--scheme rsa",
    "ml-dsa-44": "--scheme ml-dsa",
    "ml-dsa-65": "--scheme ml-dsa-65",
    "ml-dsa-87": "--scheme ml-dsa-87",
    "effs": "--scheme effs",
    "effs-levels": "--scheme effs --bits 2048 --effs-t 2",
}

SIGN_TOML = """\
version = 1
threads = 1
report = "signer.json"

[sign]
key = "locked.key"
passphrase_file = "locked.passphrase"
block = 4
delay = "1ms"
degree = 3
node_bytes = 20
mtu = 1400

[[stream]]
name = "news"
from = "lines:plain.txt"
to = ["lines:run.txt"]
"""

VERIFY_TOML = """\
version = 1
report = "verifier.json"

[verify]
max_age = "none"
min_strength = 128
monitor = false
state = "run.state"

[[verify.key]]
file = "locked.pub"
not_before = 2024-12-31T00:00:00Z
not_after = 2025-01-31

[[stream]]
name = "news"
from = "lines:run.txt"
to = "lines:run.out"
"""

# A secret key takes 256 bytes for each entry of its tables, so only this schema's is kept.
SMALL_SCHEMA = """\
[[field]]
name = "action"
values = ["open", "close", "hold"]
"""

WIDE_SCHEMA = """\
version = 1
field = [
  { name = "source", constant = "centre" },
  { name = "action", values = ["open", "close", -7, true] },
  { name = "urgent", type = "boolean" },
  { name = "level", range = [-3, 60], optional = true },
  { name = "serial", range = [0, 99999], optional = true },
  { name = "target", type = "ipv4" },
  { name = "target6", type = "ipv6", optional = true },
  { name = "note", type = "text", max_bytes = 40, optional = true },
  { name = "data", type = "bytes", optional = true },
]
"""

TRUST_TOML = """\
version = 1

[[key]]
file = "wide.pub"
not_after = 2025-01-31
may_omit = ["level"]

[key.allow]
target = ["10.1.0.0/16"]
action = ["open", "close"]
level = { from = -3, to = 31 }
"""


class Program:
    """The program, on a clock that starts at START."""

    def __init__(self, path: Path) -> None:
        self.path, self.offset = path, START - int(time.time())
        ask = ["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
        self.preload = subprocess.check_output(ask, text=True).strip()

    def now(self) -> int:
        return int(time.time()) + self.offset

    def skip(self, seconds: int) -> None:
        self.offset += seconds

    @contextlib.contextmanager
    def started(self, arguments: str) -> Iterator[subprocess.Popen[bytes]]:
        environment = os.environ | {
            "LD_PRELOAD": self.preload,
            "FAKETIME": f"{self.offset:+}",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
        command, pipe = [str(self.path), *shlex.split(arguments)], subprocess.PIPE
        with subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def __call__(self, arguments: str) -> bytes:
        with self.started(arguments) as process:
            return finish(process)

    @contextlib.contextmanager
    def server(self, options: str) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
        with self.started(f"receipt serve --http 127.0.0.1:0 {options}") as process:
            assert process.stderr
            said = b""
            while not (port := re.search(rb"listening on http://\S+:(\d+)", said)):
                line = process.stderr.readline()
                if not line:
                    raise SystemExit(f"the server did not start: {said.decode()}")
                said += line
            yield process, int(port[1])
            process.terminate()
            finish(process)


def finish(process: subprocess.Popen[bytes]) -> bytes:
    output, errors = process.communicate(timeout=600)
    if process.returncode:
        raise SystemExit(f"{process.args!r} failed: {errors.decode()}")
    return output


def checksum(data: bytes) -> bytes:
    return (0xFFFF - int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF).to_bytes(2)


def ip_packet(source: str, destination: str, protocol: int, segment: bytes) -> bytes:
    """`segment` is UDP or TCP, with zeros for its checksum."""
    addresses = ipaddress.ip_address(source).packed + ipaddress.ip_address(destination).packed
    at = 6 if protocol == 17 else 16
    summed = addresses + struct.pack(">HH", protocol, len(segment)) + segment
    segment = segment[:at] + checksum(summed) + segment[at + 2 :]
    if ":" in source:
        return struct.pack(">IHBB", 6 << 28, len(segment), protocol, 64) + addresses + segment
    front = struct.pack(">BBHHHBB", 0x45, 0, 20 + len(segment), 1, 0, 64, protocol)
    return front + checksum(front + addresses) + addresses + segment


def udp(payload: bytes, source: str = "192.0.2.1", destination: str = "239.1.2.3") -> bytes:
    header = struct.pack(">HHHH", 4000, 5000, 8 + len(payload), 0)
    return ip_packet(source, destination, 17, header + payload)


def tcp(sequence: int, payload: bytes) -> bytes:
    header = struct.pack(">HHIIBBHHH", 4000, 80, sequence, 1, 0x50, 0x18, 999, 0, 0)
    return ip_packet("192.0.2.1", "192.0.2.2", 6, header + payload)


def write_capture(name: str, packets: list[bytes]) -> None:
    parts = [struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)]
    for number, packet in enumerate(packets):
        frame = b"\x02" * 12 + (b"\x08\x00" if packet[0] >> 4 == 4 else b"\x86\xdd") + packet
        parts += [struct.pack("<IIII", START, 100 * number, len(frame), len(frame)), frame]
    Path(name).write_bytes(b"".join(parts))


def read_capture(name: str) -> Iterator[bytes]:
    rest = Path(name).read_bytes()[24:]
    while rest:
        end = 16 + int.from_bytes(rest[8:12], "little")
        yield rest[16 + 14 : end]
        rest = rest[end:]


def endpoint(name: str) -> str:
    return f"lines:{name}" if name.endswith(".txt") else name


def json_lines(output: bytes) -> list[Case]:
    return [json.loads(line) for line in output.splitlines()]


def signed_flow(
    sc: Program, key: str, original: str, signed: str, options: str = "", stream: str = ""
) -> Case:
    """The flow is detached if `signed` has "manifests" in its name."""
    named = f"--stream {stream}" if stream else ""
    sign = f"sign --key {key}.key {named} {options}"
    case = {"key": f"{key}.pub", "original": original, "signed": signed, "options": named}
    if "manifests" not in signed:
        sc(f"{sign} {endpoint(original)} {endpoint(signed)}")
        return case
    copy = "copy" + Path(original).suffix
    sc(f"{sign} --detached {endpoint(signed)} {endpoint(original)} {endpoint(copy)}")
    os.remove(copy)
    return case | {"signed": original, "manifests": signed}


def evidence(
    sc: Program, name: str, flow: Case, frame: int, payload: bytes, more: str = ""
) -> Case:
    source = f"--key {flow['key']} {flow['options']} {endpoint(flow['signed'])} --frame {frame}"
    if "manifests" in flow:
        source += f" --detached {endpoint(flow['manifests'])}"
    sc(f"evidence export {source} {name} {more}")
    says = json.loads(sc(f"evidence verify --key {flow['key']} {name} --json"))
    return {"file": name, "key": flow["key"], "options": "", "payload": payload.hex(), "says": says}


def first_packet(name: str) -> int:
    """Its line's number. Announcements come before it."""
    lines = Path(name).read_text().split()
    return next(n for n, line in enumerate(lines, 1) if base64.b64decode(line)[0] >> 4 == 0xD)


def flows(sc: Program) -> Case:
    long = bytes(range(250)) * 8
    Path("plain.txt").write_bytes(LINES)
    Path("many.txt").write_text("".join(f"{number}\n" for number in range(19)))
    write_capture("plain.pcap", [udp(b"one"), udp(b""), udp(b"six", "2001:db8::1", "ff15::1")])
    write_capture("long.pcap", [udp(long), udp(b"short")])
    Path("locked.passphrase").write_text("a public passphrase\n")
    sc("keygen locked --passphrase-file locked.passphrase")
    keys = [{"name": "locked", "options": "--passphrase-file locked.passphrase"}]
    made = {}

    def add(key: str, original: str, signed: str, options: str = "", stream: str = "") -> None:
        made[signed] = signed_flow(sc, key, original, signed, options, stream)

    for name, options in SCHEMES.items():
        sc(f"keygen {name} {options}")
        keys.append({"name": name, "options": ""})
        add(name, "plain.txt", f"{name}.txt")
    for degree, width in [("2", 32), ("3", 20), ("star", 16), ("64", 16)]:
        shape = f"--degree {degree} --node-bytes {width}"
        add("ed25519", "many.txt", f"degree-{degree}-nodes-{width}.txt", shape)
    add("ed25519", "plain.txt", "each.txt", "--block 1", "nachrichten-ü")
    add("ed25519", "plain.txt", "ed25519.pcapng", stream="news")
    add("ed25519", "plain.pcap", "ed25519.pcap")
    add("ed25519", "long.pcap", "pieces.pcap")
    add("rsa", "long.pcap", "rsa-pieces.pcap")
    add("ed25519", "many.txt", "ed25519-manifests.txt", stream="news")
    add("ed25519", "plain.pcap", "ed25519-manifests.pcap")
    add("ml-dsa-44", "plain.txt", "ml-dsa-manifests.txt")

    states = []
    for state, key, options in [
        ("full.state", "ed25519", ""),
        ("level.state", "effs-levels", "--level 1 --min-strength 64"),
    ]:
        sc(f"verify --key {key}.pub {options} --state {state} lines:{key}.txt")
        states.append({"file": state, "key": key, "options": options, "seen": f"{key}.txt"})

    Path("sign.toml").write_text(SIGN_TOML)
    Path("verify.toml").write_text(VERIFY_TOML)
    return {
        "keys": keys,
        "flows": list(made.values()),
        "evidence": [
            evidence(sc, "inline.evidence", made["each.txt"], 1, b"one"),
            evidence(sc, "pieces.evidence", made["pieces.pcap"], 2, long),
            evidence(sc, "detached.evidence", made["ed25519-manifests.txt"], 8, b"7"),
        ],
        "states": states,
        "now": sc.now(),
    }


def forward(sc: Program) -> Case:
    Path("plain.txt").write_bytes(LINES)
    write_capture("plain.pcap", [udp(b"one"), udp(b"two")])
    keys: list[Case] = []

    def keygen(name: str, options: str, signs_after: int) -> None:
        sc(f"keygen {name} --forward {options}")
        keys.append({"name": name, "signs_at": sc.now() + signs_after})

    keygen("sealed", "--period 1h --lifetime 8h", 5 * HOUR)
    sealed = signed_flow(sc, "sealed", "plain.txt", "sealed.txt") | {"seals": 1}
    frame = first_packet("sealed.txt")
    dated = evidence(sc, "sealed.evidence", sealed, frame, b"one", "--seal sealed.seal")
    sc("keygen notary")
    with sc.server("--key notary.key") as (_, port):
        sc(f"receipt get --key notary.pub --server http://127.0.0.1:{port} sealed.seal")
    os.remove("notary.key")
    dated["options"] = "--receipt sealed.seal.receipt --receipt-key notary.pub"
    dated["says"] = json.loads(
        sc(f"evidence verify --key sealed.pub sealed.evidence --json {dated['options']}")
    )
    made = [sealed]

    # Each scheme derives its periods' keys from seeds in its own way.
    for scheme in ["p256", "rsa --bits 2048", "effs --bits 2048", "ml-dsa"]:
        name = scheme.split()[0]
        keygen(name, f"--scheme {scheme} --period 1h --lifetime 2h --no-seals", HOUR + 60)
        made.append(signed_flow(sc, name, "plain.txt", f"{name}.txt", "--period-key inline"))

    # One run through two periods gives a chain of seals.
    keygen("chain", "--period 1s --lifetime 4m --seal-scheme ed25519", 120)
    with sc.started("sign --key chain.key --block 1 lines:- lines:-") as signer:
        assert signer.stdin and signer.stdout
        signer.stdin.write(LINES[:4])
        first = signer.stdout.readline()
        time.sleep(2)
        signer.stdin.write(LINES[4:])
        Path("chain.txt").write_bytes(first + finish(signer))
    made.append(sealed | {"key": "chain.pub", "signed": "chain.txt", "seals": 2})
    detached = signed_flow(sc, "chain", "plain.txt", "chain-manifests.txt") | {"seals": 1}

    # More than 2^20 periods make two layers.
    keygen("layers", "--period 1s --lifetime 13d --no-seals", 48 * HOUR)
    early = signed_flow(sc, "layers", "plain.pcap", "layers.pcap")
    sc.skip(2 * HOUR)
    late = signed_flow(sc, "layers", "plain.txt", "layers.txt", "--period-key inline")
    sc(f"revoke --key layers.pub --from-period {HOUR}")
    return {
        "keys": keys,
        "flows": [*made, detached, early, late],
        "evidence": [
            dated,
            evidence(sc, "detached.evidence", detached, 1, b"one"),
            evidence(sc, "layers.evidence", late, 1, b"one"),
        ],
        "revocation": {"file": "layers.revoked", "early": early, "late": late},
    }


def ask_together(
    server: subprocess.Popen[bytes], port: int, requests: list[tuple[str, bytes]]
) -> list[bytes]:
    """The requests wait while the server is stopped, and so share a batch."""
    clients = [http.client.HTTPConnection("127.0.0.1", port, timeout=30) for _ in requests]
    for client in clients:
        client.request("GET", "/health")
        client.getresponse().read()
    server.send_signal(signal.SIGSTOP)
    for client, (route, body) in zip(clients, requests, strict=True):
        client.request("POST", route, body, {"Authorization": f"Bearer {TOKEN}"})
    server.send_signal(signal.SIGCONT)
    return [client.getresponse().read() for client in clients]


def receipts(sc: Program) -> Case:
    document, nonce = b"Admit one.\r\n\xff\x00\n", bytes(range(32)).hex()
    Path("document.bin").write_bytes(document)
    Path("app.token").write_text(f"{TOKEN}\n")
    asking = json.dumps({"sha256": hashlib.sha256(document).hexdigest(), "nonce": nonce}).encode()
    requests = [("/v1/receipts", asking)] * 4 + [(f"/v1/documents?nonce={nonce}", document)]
    sc("keygen office")
    sc("keygen branch --scheme p256")
    sc("receipt delegate --key office.key west")
    sc("receipt delegate --key branch.key east --scheme p256")
    os.remove("branch.key")
    made = []
    for name, key, public, options in [
        ("plain", "office", "office", ""),
        ("numbered", "office", "office", "--numbers numbers.json --issue-log issued.log"),
        ("west", "west", "office", "--degree 3"),
        ("east", "east", "branch", "--batching simple"),
    ]:
        with sc.server(f"--key {key}.key --document-token-file app.token {options}") as running:
            *lines, issued = ask_together(*running, requests)
        check = f"--key {public}.pub --nonce {nonce}"
        # The longest is of the largest batch.
        Path(f"{name}.receipt").write_bytes(max(lines, key=len))
        Path(f"{name}.issued").write_bytes(issued)
        receipt = json.loads(sc(f"receipt verify {check} --json document.bin {name}.receipt"))
        assert receipt["batch"] > 1, "the requests shared no batch; run this again"
        says = json.loads(sc(f"receipt verify-document {check} --json {name}.issued"))
        made.append({"name": name, "options": check, "receipt": receipt, "issued": says})
    return {
        "receipts": made,
        "log": json_lines(sc("receipt verify-log --key office.pub issued.log")),
        "replicas": [
            {"name": "west", "key": "office.pub", "tells_time": True},
            {"name": "east", "key": "branch.pub", "tells_time": False},
        ],
        "now": sc.now(),
    }


def commands(sc: Program) -> Case:
    least = {"source": "centre", "action": "open", "urgent": False, "target": "10.1.2.3"}
    most = {"level": -3, "serial": 99999, "target6": "2001:db8::1", "note": "fünf", "data": "00ff"}
    allowed = [least, least | most]
    forbidden = [least | {"action": -7, "urgent": True}, least | {"target": "10.2.0.1"}]
    small = [{"action": action} for action in ["open", "close", "hold"]]

    def sign(key: str, values: list[Any], signed: str) -> Case:
        Path("values").write_text("".join(json.dumps(one) + "\n" for one in values))
        sc(f"command sign --key {key}.key --stream grid --masks 4 lines:values {endpoint(signed)}")
        os.remove("values")
        return {"key": f"{key}.pub", "signed": signed, "values": values}

    for name, schema in [("small", SMALL_SCHEMA), ("wide", WIDE_SCHEMA)]:
        Path(f"{name}.toml").write_text(schema)
        sc(f"command keygen {name} --schema {name}.toml --bits 2048")
    made = [
        sign("wide", allowed + forbidden, "wide.pcap"),
        sign("small", small, "seen.txt"),
        sign("small", small[:1], "unseen.txt"),
    ]
    os.remove("wide.key")
    Path("trust.toml").write_text(TRUST_TOML)

    verify = "command verify --key small.pub --stream grid"
    sc(f"{verify} --state stopped.state lines:seen.txt")
    with sc.started(f"{verify} --state killed.state lines:-") as verifier:
        assert verifier.stdin and verifier.stdout
        verifier.stdin.write(Path("seen.txt").read_bytes())
        assert [json.loads(verifier.stdout.readline()) for _ in small] == small
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    for path in [Path("killed.state"), Path("killed.state.mark")]:
        path.write_text(path.read_text().replace(boot, NO_BOOT))
    return {"commands": made, "allowed": allowed, "boot": NO_BOOT}


def group(sc: Program, suite: str) -> Case:
    flow = [tcp(1 + 4 * number, b"data") for number in range(3)]
    write_capture("plain.pcap", [*flow, udp(b"six", "2001:db8::1", "2001:db8::2")])
    sc(f"group create net --trustees 3 --threshold 2 {suite}")
    for name in ["alice", "carol", "dave"]:
        sc(f"group enroll net {name}")
    sc("keygen host")
    sc("group join request --group net/group.pub bob --identity host.key")
    sc("group join issue net bob.request --identity host.pub")
    sc("group join finish --key bob.key bob.reply")
    made = []

    def sign(member: str, signed: str, options: str = "") -> None:
        sc(f"group sign --key {member}.key {options} plain.pcap {signed}")
        made.append({"signed": signed, "member": member})

    sign("carol", "each.pcap")
    sign("bob", "block.pcap", "--block 4")
    sign("alice", "window.pcap", "--window 3")
    sign("alice", "adaptive.pcap", "--window adaptive")
    sc("group verify --key net/group.pub --as-evidence window.pcap covered.pcap")
    made.append({"signed": "covered.pcap", "member": "alice"})
    assert any(one["form"] == "covered" for one in json_lines(sc("inspect --json covered.pcap")))

    # Epoch 1 is a reissue, and epoch 2 a public update. Only bob follows them.
    shutil.copy("net/group.pub", "epoch-0.pub")
    for revoked in ["carol --grace 10m", "dave --public"]:
        sc.skip(HOUR)
        sc(f"group revoke net {revoked}")
    sc.skip(HOUR)
    sc("group update --key bob.key net/group.update")
    sign("bob", "nat.pcap", "--nat --block 4")

    # A running tunnel needs a network device, so its header is put on here.
    datagrams = []
    for number, packet in enumerate(read_capture("nat.pcap")):
        pieces = [packet[:300], packet[300:]] if number % 2 else [packet]
        for index, piece in enumerate(pieces):
            header = struct.pack(">BBBI", 0xE3, index, len(pieces), number)
            datagrams.append(udp(header + piece, "198.51.100.1", "198.51.100.2"))
    write_capture("tunnel.pcap", datagrams)

    # Erin's request has no answer yet, and Frank has not read his.
    for name in ["erin", "frank"]:
        sc(f"group join request --group net/group.pub {name}")
    sc("group join issue net frank.request")

    frames = "block.pcap --frame 1,4"
    for number in [1, 3]:
        key = f"--key net/trustee-{number}.key --group net/group.pub"
        sc(f"group share {key} --case 2025-1 {frames} {number}.share")
    sc(f"group open net {frames} --trustee 1.share 3.share --ruling ruling.json")
    for name in ["host.key", "bob.request", "bob.reply", "frank.request", "net/trustee-3.key.log"]:
        os.remove(name)
    return {
        "captures": made,
        "members": json_lines(sc("group members net --json")),
        "ruling": json_lines(sc("group judge --key net/group.pub ruling.json --json")),
    }


def pack(made: Path) -> None:
    """Drops the locks, compresses what is large, and lists all with its hash."""
    for path in [path for path in made.rglob("*") if path.is_file()]:
        content = path.read_bytes()
        packed = gzip.compress(content, mtime=0)
        if path.suffix == ".lock":
            path.unlink()
        elif path.name != "cases.json" and len(content) - len(packed) > 1500:
            Path(f"{path}.gz").write_bytes(packed)
            path.unlink()
    sums = [
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(made)}\n"
        for path in sorted(made.rglob("*"))
        if path.is_file()
    ]
    (made / "SHA256SUMS").write_text("".join(sums))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("program", type=Path, help="the sigcast that is being released")
    parser.add_argument("directory", type=Path, help="where the set goes; it must not exist")
    arguments = parser.parse_args()
    if arguments.directory.exists():
        parser.error(f"{arguments.directory} exists, and a released set never changes")
    if not shutil.which("faketime"):
        parser.error("faketime is not installed")
    sc = Program(arguments.program.resolve())
    with tempfile.TemporaryDirectory() as made:

        def part(name: str, make: Callable[[], Case]) -> None:
            Path(made, name).mkdir()
            with contextlib.chdir(Path(made, name)):
                Path("cases.json").write_text(json.dumps(make(), indent=1) + "\n")

        part("flows", lambda: flows(sc))
        part("forward", lambda: forward(sc))
        part("receipts", lambda: receipts(sc))
        part("commands", lambda: commands(sc))
        part("group-compact", lambda: group(sc, ""))
        part("group-incremental", lambda: group(sc, "--incremental"))
        pack(Path(made))
        shutil.copytree(made, arguments.directory, copy_function=shutil.copyfile)
        arguments.directory.chmod(0o755)


if __name__ == "__main__":
    main()
