"""Keys of every scheme, their flows, evidence and states."""

import base64
import json
import os
import select
import socket
import time
from pathlib import Path

from .captures import udp, write_capture
from .program import HOUR, LINES, NO_BOOT, Case, Program, endpoint, finish, forget_boot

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


def repaired_flow(sc: Program, key: str, original: str, manifests: str) -> Case:
    """The first manifest is lost, and only repairs restore it. They are sent over UDP alone."""
    with socket.socket(type=socket.SOCK_DGRAM) as tap:
        tap.bind(("127.0.0.1", 7003))
        signing = f"sign --key {key}.key --block 4 --detached udp://127.0.0.1:7003 lines:- lines:-"
        with sc.started(signing) as signer:
            assert signer.stdin
            signer.stdin.write(Path(original).read_bytes())
            time.sleep(2)
            finish(signer)
        sent = []
        while select.select([tap], [], [], 0)[0]:
            sent.append(tap.recv(2000))
    kept = [one for one in sent if one[:28] != sent[0][:28]]
    Path(manifests).write_bytes(b"".join(base64.b64encode(one) + b"\n" for one in kept))
    case = {"key": f"{key}.pub", "original": original, "signed": original, "options": ""}
    return case | {"manifests": manifests}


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
    return next(n for n, line in enumerate(lines, 1) if base64.b64decode(line)[0] >> 4 == 0xC)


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

    made["repaired"] = repaired_flow(sc, "ed25519", "many.txt", "repairs.txt")

    # Only a live verifier keeps a mark.
    add("ed25519", "many.txt", "seen.txt")
    with sc.started("verify --key ed25519.pub --state killed.state lines:- lines:-") as verifier:
        assert verifier.stdin and verifier.stdout
        verifier.stdin.write(Path("seen.txt").read_bytes())
        assert verifier.stdout.readline() == b"0\n"
    forget_boot("killed.state")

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
        "killed": {"file": "killed.state", "boot": NO_BOOT, "seen": "seen.txt"},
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
