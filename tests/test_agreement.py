"""The program, the web module, the device's library and the reference give one verdict.

Each gets every published vector and released file that it takes, and seeded mutations of them.
"""

import json
import random
import shlex
from base64 import b64decode
from ipaddress import ip_address
from pathlib import Path

import pytest

import captures as c
from bindings import py
from portable import BUILDS, in_node, on_device, pem, reference, released, vectors
from program import sigcast
from reference import command, message, receipt, trust
from reference.files import read_key
from reference.flow import Refused
from scripts import device

pytestmark = BUILDS
VECTOR_KEY = pem(vectors("flow")["public_key"])


def mutations(original, count):
    """The original comes first. Half of the changes fall near the start, where the fields are."""
    rng, changed = random.Random(original), [original]
    while len(changed) <= count and original:
        at = rng.randrange(min(len(original), rng.choice([100, len(original)])))
        flipped = bytes([original[at] ^ 1 << rng.randrange(8)])
        parts = [flipped, flipped, flipped, b"", original[at : at + 1] + b"\0"]
        changed.append(original[:at] + rng.choice(parts) + original[at + 1 :])
    return [*changed, original[:-1], original + b"\0"] if count else changed


def outcome(check, *arguments):
    try:
        check(*arguments)
    except Refused as refused:
        return refused.reason
    return "valid"


def released_cases(part, kind):
    return json.loads(released(f"{part}/cases.json"))[kind]


def loaded(key):
    Path("key.pub").write_bytes(key)
    return read_key(Path("key.pub"))


def evidence_of(packet, key_id, stream):
    name = len(stream.encode()).to_bytes(2, "big") + stream.encode()
    record = b"\0\1" + len(packet).to_bytes(4, "big") + packet
    return b"sigcast evidence\1\1" + key_id + name + record


def agree_on_evidence(key, files):
    """Returns each file's payload, or the reason for which it is refused."""
    Path("key.pub").write_bytes(key)
    verdicts = []
    in_web = in_node(["verifyEvidence", {"keys": [key]}, file] for file in files)
    for file, web in zip(files, in_web, strict=True):
        Path("proof").write_bytes(file)
        done = sigcast("evidence verify --key key.pub --json --payload out proof", status=(0, 1))
        native, (status, said) = json.loads(done.stdout), reference("--key", "key.pub", "proof")
        assert (web["verified"], web.get("reason")) == (native["verified"], native.get("reason"))
        assert status == done.returncode, file.hex()
        assert said.get("payload_sha256") == native.get("payload_sha256")
        verdicts.append(native.get("reason") or Path("out").read_bytes())
        assert not web["verified"] or bytes.fromhex(web["content"]) == verdicts[-1]
    return verdicts


def agree_on_packets(key, packets):
    """`packets` are pairs of a stream and a packet. A device needs no evidence around them."""
    public = loaded(key)
    verdicts = agree_on_evidence(key, [evidence_of(it, public.id, name) for name, it in packets])
    if public.scheme in ("ed25519", "effs"):
        calls = []
        for name, packet in packets:
            calls += device.start(public.scheme, public.encoded, name)
            calls.append((device.NO_CLOCK, b"p" + packet))
        for (status, payload), verdict in zip(on_device(calls)[1::2], verdicts, strict=True):
            # Evidence is of a whole payload, so a piece or a mark alone is malformed there.
            as_evidence = {"ok": payload, "piece": "malformed", "mark": "malformed"}
            assert as_evidence.get(status, status) == verdict
    return verdicts


def test_published_packets():
    published = vectors("flow")["vectors"] + vectors("runs")["packets"]
    packets = [
        (vector["stream"], packet)
        for vector in published
        for packet in mutations(bytes.fromhex(vector["packet"]), 6 * ("content" in vector))
    ]
    verdicts = agree_on_packets(VECTOR_KEY, packets)
    payloads = [bytes.fromhex(it["content"]) for it in published if it["result"] == "payload"]
    assert [verdict for verdict in verdicts if isinstance(verdict, bytes)] == payloads


LINES = [case for case in released_cases("flows", "flows") if case["signed"].endswith(".txt")]


@pytest.mark.parametrize(
    "case", [case for case in LINES if "manifests" not in case], ids=lambda case: case["signed"]
)
def test_released_packets_of_every_scheme(case):
    stream = [*shlex.split(case["options"]), ""][1 if case["options"] else 0]
    lines = released(f"flows/{case['signed']}").split()
    originals = [b64decode(line) for line in (lines[0], lines[-1])]
    packets = [(stream, it) for packet in originals for it in mutations(packet, 6)]
    verdicts = agree_on_packets(released(f"flows/{case['key']}"), packets)
    assert [at for at, verdict in enumerate(verdicts) if isinstance(verdict, bytes)] == [0, 9]


def test_published_evidence():
    published = [(it["file"], it["payload"]) for it in vectors("detached")["evidence"]]
    published += [(it["evidence"], it["text"]) for it in vectors("logs")["evidence"]]
    files = [
        it for file, holds in published for it in mutations(bytes.fromhex(file), 20 * bool(holds))
    ]
    proved = {it.hex() for it in agree_on_evidence(VECTOR_KEY, files) if isinstance(it, bytes)}
    assert proved == {payload for _, payload in published if payload}


@pytest.mark.parametrize("part", ["flows", "forward"])
def test_released_evidence(part):
    for case in released_cases(part, "evidence"):
        files = mutations(released(f"{part}/{case['file']}"), 12)
        verdicts = agree_on_evidence(released(f"{part}/{case['key']}"), files)
        assert verdicts[0] == bytes.fromhex(case["payload"]) and verdicts[-1] == "malformed"


@pytest.mark.parametrize("scheme", ["p256", "rsa", "effs", "ml-dsa"])
def test_released_forward_secure_keys_of_every_scheme(scheme):
    Path("key.pub").write_bytes(key := released(f"forward/{scheme}.pub"))
    Path("signed").write_bytes(lines := released(f"forward/{scheme}.txt"))
    frame = next(n for n, line in enumerate(lines.split(), 1) if not line.startswith(b"4VND"))
    sigcast(f"evidence export --key key.pub lines:signed --frame {frame} made")
    verdicts = agree_on_evidence(key, mutations(Path("made").read_bytes(), 6))
    assert [verdict for verdict in verdicts if isinstance(verdict, bytes)] == [b"one"]


def test_published_receipts():
    published, key = vectors("receipts"), loaded(VECTOR_KEY)
    sha256, nonce = (bytes.fromhex(published[name]) for name in ("sha256", "nonce"))
    lines = [it for one in published["vectors"] for it in mutations(one["receipt"].encode(), 20)]
    requests = [py.Request(sha256=sha256, nonce=nonce)] * len(lines)
    native = py.Receipt.verify_all(py.PublicKey.parse(VECTOR_KEY), lines, requests)
    native = ["valid" if verdict else verdict.outcome for verdict in native]
    assert native[::23] == [vector["result"] for vector in published["vectors"]]
    given = {"sha256": sha256.hex()}, {"nonce": nonce.hex()}
    web = in_node(["verifyReceipt", {"keys": [VECTOR_KEY]}, line, *given] for line in lines)
    assert [answer.get("reason", "valid") for answer in web] == native
    assert [outcome(receipt.verify, it, key, 1, sha256, nonce) for it in lines] == native


@pytest.mark.parametrize("case", released_cases("receipts", "receipts"), ids=lambda it: it["name"])
def test_released_receipts_and_issued_documents(case):
    Path("key.pub").write_bytes(key := released(f"receipts/{case['options'].split()[1]}"))
    Path("document").write_bytes(document := released("receipts/document.bin"))
    for ending, checker, before, function, more in [
        ("receipt", "verify", ["document"], "verifyReceipt", [document]),
        ("issued", "verify-document", [], "verifyDocument", []),
    ]:
        files = mutations(released(f"receipts/{case['name']}.{ending}"), 12)
        in_web = in_node([function, {"keys": [key]}, file, *more] for file in files)
        assert in_web[0]["verified"] and not in_web[-1]["verified"]
        for file, web in zip(files, in_web, strict=True):
            Path("proof").write_bytes(file)
            done = sigcast(
                f"receipt {checker} --key key.pub --json", *before, "proof", status=(0, 1)
            )
            assert web.get("reason") == json.loads(done.stdout).get("reason")
            assert reference("--key", "key.pub", *before, "proof")[0] == done.returncode, file


def messages_in(published):
    for vector in published:
        payload, key = (
            None if it is None else bytes.fromhex(it) for it in map(vector.get, ["payload", "key"])
        )
        headers = [(name, bytes.fromhex(value)) for name, value in vector["headers"]]
        for proof in mutations(bytes.fromhex(vector["proof"]), 20):
            yield vector["topic"], payload, proof, key, headers


@pytest.mark.parametrize("name", ["messages", "trust"])
def test_published_messages(name):
    published = vectors(name)
    if name == "trust":
        root, text = pem(published["root_key"]), published["list"]
        keys, given = (
            py.TrustList.parse(text, py.PublicKey.parse(root)),
            {"list": text, "root": root},
        )
        listed = trust.verify(text, loaded(root))
    else:
        keys, given = [py.PublicKey.parse(VECTOR_KEY)], {"keys": [VECTOR_KEY]}
        listed = trust.TrustList((trust.Entry(loaded(VECTOR_KEY)),))
    originals = published.get("vectors") or published["messages"]
    messages = list(messages_in(originals))
    native = py.MessageVerifier(keys, recorded=True).verify(messages)
    assert {it["result"] for it in originals} <= {verdict.outcome for verdict in native}
    names = ("topic", "payload", "proof", "key", "headers")
    batch = [dict(zip(names, one, strict=True)) for one in messages]
    [[web]] = in_node([["messages", given, {"recorded": True}, batch]])
    assert [it.get("reason") or it["id"] for it in web] == [
        verdict.id.hex() if verdict else verdict.outcome for verdict in native
    ]

    def check(topic, payload, proof, key, headers):
        statement = message.verify(
            message.Message(topic, payload, key, headers), proof, listed.keys
        )
        listed.check(statement.key, topic, statement.time)

    assert [outcome(check, *one) == "valid" for one in messages] == list(map(bool, native))


def test_published_lists_that_are_refused():
    published = vectors("trust")
    root = pem(published["root_key"])
    lists = [one["list"].encode() for one in published["refused"]]
    lists += mutations(published["list"].encode(), 40)
    in_web = in_node(["messages", {"list": text, "root": root}, {}] for text in lists)
    for text, web in zip(lists, in_web, strict=True):
        try:
            native = bool(py.TrustList.parse(text, py.PublicKey.parse(root)))
        except py.Error:
            native = False
        assert (web == []) == native
    assert [web == [] for web in in_web[:4]] == [False, False, False, True]


def commands():
    published = vectors("commands")
    datagrams = [bytes.fromhex(one["datagram"]) for one in published["commands"]]
    yield published["public_key"], published["stream"], datagrams
    Path("wide.pcap").write_bytes(released("commands/wide.pcap"))
    yield released("commands/wide.pub").decode(), "grid", c.datagrams("wide.pcap")
    lines = released("commands/seen.txt").split() + released("commands/unseen.txt").split()
    yield released("commands/small.pub").decode(), "grid", [b64decode(line) for line in lines]


def as_the_device_gives(value):
    if isinstance(value, int):
        return value.to_bytes(8, "little", signed=True)
    return value.encode() if isinstance(value, str) else getattr(value, "packed", value)


def test_published_and_released_commands():
    for key, stream, originals in commands():
        datagrams = [it for original in originals for it in mutations(original, 15)]
        verifier = py.CommandVerifier([py.CommandPublicKey.parse(key)], stream, max_age=None)
        native, own = verifier.verify(datagrams), command.Key.from_pem(key)
        assert [at for at, verdict in enumerate(native) if verdict] == [*range(0, len(native), 18)]
        in_reference = [outcome(command.verify, it, own, stream) == "valid" for it in datagrams]
        assert in_reference == list(map(bool, native))
        calls, expected = (
            device.start("commands", device.bare_command_key(key), stream),
            [("ok", b"")],
        )
        for datagram, verdict in zip(datagrams, native, strict=True):
            calls.append((device.NO_CLOCK, b"c" + datagram))
            expected.append(("ok" if verdict else verdict.outcome, b""))
            for name, value in (verdict.command or {}).items():
                calls.append((0, b"f" + name.encode()))
                is_address = name.startswith("target") or name == "peer"
                expected.append(
                    ("ok", as_the_device_gives(ip_address(value) if is_address else value))
                )
        assert on_device(calls) == expected
