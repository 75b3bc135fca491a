"""Fills fuzz/corpus with valid inputs, from the published vectors and a built program."""

import base64
import importlib
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def save(target: str, inputs: Iterable[bytes]) -> None:
    directory = ROOT / "fuzz/corpus" / target
    directory.mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(inputs):
        (directory / f"seed-{number}").write_bytes(content)


def framed(datagrams: Iterable[str]) -> bytes:
    return b"".join(
        (len(digits) // 2).to_bytes(2, "big") + bytes.fromhex(digits) for digits in datagrams
    )


def files_made_by(sigcast: str) -> dict[str, bytes]:
    script = f"""
        {sigcast} keygen k; seq 5 > log; head -c 3000 {sigcast} > long; echo x > phrase
        {sigcast} keygen locked --passphrase-file phrase
        {sigcast} sign --key k.key lines:log lines:log.sig
        {sigcast} verify --key k.pub --state state lines:log.sig
        for out in a.pcap b.pcapng c.pcap.gz d.pcap.zst e.pcapng.lz4; do
            {sigcast} sign --key k.key raw:long?size=2000 $out
        done
        for scheme in p256 rsa ml-dsa effs; do {sigcast} keygen $scheme --scheme $scheme; done
        for name in p256 rsa; do openssl pkey -in $name.key -outform DER -out $name-der.key; done
        openssl rsa -in rsa.key -RSAPublicKey_out -outform DER -out rsa-der.pub
        {sigcast} receipt delegate --key k.key replica
        {sigcast} keygen forward --forward --lifetime 1m --seal-scheme ed25519
        ssh-keygen -q -t ed25519 -N '' -f ssh.key
        openssl req -x509 -key k.key -subj /CN=a -outform DER -out der.key
    """
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["sh", "-ec", script], cwd=directory, check=True, capture_output=True)
        return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def wrapped(packet: bytes) -> Iterable[bytes]:
    """A capture in each wrapping that the tests know, and some of fragments."""
    sys.path.append(str(ROOT / "tests"))
    captures, wrappings = map(importlib.import_module, ("captures", "wrappings"))
    packets = [captures.ipv4(captures.udp(packet)), captures.udp_in_ipv6(b"two")]
    for link, wrap in wrappings.WRAPPINGS.values():
        yield captures.pcap(map(wrap, packets), link=link)
    for places in ([1 << 13, 1], [1 << 13 | 9, 1, 1 << 13 | 9], [1 << 13, 1, 1, 1 << 13]):
        yield captures.pcap(
            (captures.ipv4(captures.udp(b""), fragment=at) for at in places), link=101
        )


def main(sigcast: str) -> None:
    packets = [
        vector["packet"]
        for vector in json.loads((ROOT / "docs/vectors/flow.json").read_text())["vectors"]
    ]
    save("packets", (framed(packets[at : at + 3]) for at in range(len(packets))))
    detached = json.loads((ROOT / "docs/vectors/detached.json").read_text())
    save(
        "shards",
        (
            framed(m["payloads"][:3] + m["shards"][::step])
            for m in detached["manifests"]
            for step in (1, -1)
        ),
    )
    save("evidence", (bytes.fromhex(vector["file"]) for vector in detached["evidence"]))

    receipts = json.loads((ROOT / "docs/vectors/receipts.json").read_text())["vectors"]
    save("receipts", (base64.b64decode(vector["receipt"].split(":")[1]) for vector in receipts))
    logs = json.loads((ROOT / "docs/vectors/logs.json").read_text())
    signed = [log["signatures"] for log in logs["logs"]]
    save("logs", map(bytes.fromhex, signed + [each["evidence"] for each in logs["evidence"]]))
    messages = json.loads((ROOT / "docs/vectors/messages.json").read_text())["vectors"]
    spelled = (f"{m['topic'].encode().hex()}00{m['payload'] or ''}00{m['proof']}" for m in messages)
    save("messages", map(bytes.fromhex, spelled))
    signed_list = json.loads((ROOT / "docs/vectors/trust.json").read_text())["list"]
    save("lists", [base64.b64decode(signed_list.split("-----")[2])])
    exchanges = ROOT.parent.glob("shared/vectors/roughtime/roughenough/rfc*")
    save("roughtime", (path.read_bytes() for path in exchanges))

    commands = json.loads((ROOT / "docs/vectors/commands.json").read_text())
    datagrams = (bytes.fromhex(each["datagram"]) for each in commands["commands"])
    schema = (ROOT / "examples/grid.toml").read_bytes()
    save("commands", [*datagrams, commands["public_key"].encode(), schema])

    group = json.loads((ROOT / "docs/vectors/group.json").read_text())
    rulings = map(base64.b64decode, group["ruling"]["frames"].values())
    files = (content.encode() for content in group["files"].values())
    save("groups", [*map(bytes.fromhex, group["packets"].values()), *rulings, *files])

    made = files_made_by(sigcast)
    public = (path.read_bytes()[:8000] for path in ROOT.parent.glob("shared/captures/*.pcap*"))
    own = (content for name, content in made.items() if ".pcap" in name)
    save("capture", [*own, *wrapped(bytes.fromhex(packets[0])), *public])
    save("keys", (content for name, content in made.items() if name.endswith((".key", ".pub"))))
    save("lines", [made["log"], made["log.sig"], made["log.sig"].decode().encode("utf-16")])
    save("state", [made["state"]])

    manual = "".join(path.read_text() for path in ROOT.glob("docs/*/*.md"))
    configs = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    save("config", (text.replace("-2027.pub", ".pub").encode() for text in configs))
    spellings = re.findall(
        r"(?:udp://|igmp://|rtp://|nats://|kafka://|raw:|lines:|pkcs11:)[^\s`\"]+|\b\d[\d.]*(?:us|ms|s|%)",
        manual,
    )
    save("spelling", (text.encode() for text in spellings))


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()))
