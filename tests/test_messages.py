"""Messages and trust lists in Python, in C and in the reference verifier."""

import asyncio
import json
import random
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from bindings import (
    Buffers,
    c,
    c_sign,
    c_verify,
    ffi,
    make,
    name_of,
    now,
    ok,
    parse,
    settings,
    view,
)
from messages import example, public, py, signer_of
from program import ROOT, need, sigcast
from reference import message, trust
from reference.flow import Refused
from reference.forward import ForwardKey
from reference.schemes import PublicKey
from scripts import brokers

VECTORS = json.loads((ROOT / "docs/vectors/messages.json").read_text())
LISTS = json.loads((ROOT / "docs/vectors/trust.json").read_text())


def outcomes(verdicts):
    return [verdict.outcome for verdict in verdicts]


def sign_list(text, name="l.list", options=""):
    if not Path("root.key").exists():
        sigcast("keygen root")
    Path("l.toml").write_text(text)
    sigcast(f"trust sign --key root.key l.toml {name} {options}")
    return py.TrustList.parse(Path(name).read_bytes(), public("root"))


def unspell(vector):
    payload, key = (
        None if it is None else bytes.fromhex(it) for it in (vector["payload"], vector["key"])
    )
    headers = [(name, bytes.fromhex(value)) for name, value in vector["headers"]]
    return message.Message(vector["topic"], payload, key, headers), bytes.fromhex(vector["proof"])


def refer(given, proof, listed):
    try:
        statement = message.verify(given, proof, listed.keys)
        listed.check(statement.key, given.topic, statement.time)
    except Refused as refused:
        return str(refused), None
    return "delivered", statement.id.hex()


def test_the_reference_gives_each_published_vector_its_result():
    alone = trust.TrustList(
        (trust.Entry(PublicKey("ed25519", bytes.fromhex(VECTORS["public_key"]))),)
    )
    root = PublicKey("ed25519", bytes.fromhex(LISTS["root_key"]))
    for vectors, listed in [
        (VECTORS["vectors"], alone),
        (LISTS["messages"], trust.verify(LISTS["list"], root)),
    ]:
        for vector in vectors:
            assert refer(*unspell(vector), listed) == (vector["result"], vector["id"]), vector[
                "name"
            ]
    for vector in LISTS["refused"]:
        with pytest.raises(Refused, match=vector["result"]):
            trust.verify(vector["list"], root)


def test_the_reference_agrees_on_mutated_proofs_under_a_signed_list():
    sigcast("keygen p --scheme p256")
    sigcast("keygen f --forward --lifetime 1h")
    forward = py.ForwardKey.parse(Path("f.key").read_bytes())
    signers = [signer_of("k"), signer_of("p"), py.MessageSigner(forward.signing_key)]
    listed = sign_list("".join(f'[[key]]\nfile = "{it}.pub"\nstreams = ["t*"]\n' for it in "kpf"))
    own = trust.verify(Path("l.list").read_text(), PublicKey.from_pem(Path("root.pub").read_text()))
    assert isinstance(own.keys[2], ForwardKey) and own.serial == listed.serial
    verifier, rng = py.MessageVerifier(listed), random.Random(1)
    for signer in signers:
        batch = [(rng.choice("tttu"), rng.randbytes(n), None, [("h", b"v")]) for n in range(11)]
        for (topic, payload, key, headers), proof in zip(batch, signer.sign(batch), strict=True):
            at = rng.randrange(len(proof))
            for tried in (proof, proof[:at], proof[:at] + bytes([proof[at] ^ 4]) + proof[at + 1 :]):
                [verdict] = verifier.verify([(topic, payload, tried, key, headers)])
                expected = refer(message.Message(topic, payload, key, headers), tried, own)
                assert (verdict.outcome, verdict.id and verdict.id.hex()) == expected


def test_python_takes_messages_as_clients_give_them():
    signer, verifier = signer_of("k"), py.MessageVerifier([public("k")])
    batch = [("a", bytearray(b"x")), ("a", None, "key"), ("ü", b"x" * (8 << 20), None, {"h": "v"})]
    first, second, third = signer.sign(iter(batch))
    verdicts = verifier.verify(
        [
            ("a", memoryview(b"x"), b64encode(first).decode()),
            ("a", b"x", first, None, None),
            ("a", None, second, b"key"),
            ("ü", batch[2][1], third, None, [("h", b"v")]),
            ("a", b"", second, b"key"),
            ("a", b"x", None),
            ("a", b"x", "ü"),
        ]
    )
    assert outcomes(verdicts) == ["delivered"] * 4 + ["bad_signature", "unsigned", "malformed"]
    assert (
        verdicts[0].id == verdicts[1].id != verdicts[2].id and verdicts[0].key_id == public("k").id
    )
    assert [bool(it) for it in verdicts[3:5]] == [True, False] and verdicts[4].id is None
    strict = py.MessageVerifier([public("k")], max_age=timedelta(minutes=1), mark_repeats=True)
    again = strict.verify([("a", b"x", first)] * 2)
    assert outcomes(again) == ["delivered", "duplicate"] and not again[1] and again[1].id
    late = datetime.now(UTC) + timedelta(hours=1)
    assert outcomes(strict.verify([("a", b"x", first)], now=late)) == ["stale"]
    assert signer.sign([]) == []
    for wrong in [("a", b"x"), [("a",)], [("a", "text")], [(b"a", b"x")]]:
        with pytest.raises(TypeError):
            signer.sign(wrong)


def test_all_tasks_that_wait_share_a_signature_and_one_s_mistake_is_its_own():
    batcher = py.MessageBatcher(signer_of("k"))

    async def ask(payloads):
        tasks = [asyncio.create_task(batcher.sign("t", payload)) for payload in payloads]
        await asyncio.sleep(0)
        tasks[0].cancel()
        return (await asyncio.gather(*tasks, return_exceptions=True))[1:]

    payloads = [b"%d" % n for n in range(65)]
    proofs = asyncio.run(ask(payloads))
    assert len({proof[21:102] for proof in proofs}) == 1
    claims = [("t", *pair) for pair in zip(payloads[1:], proofs, strict=True)]
    assert all(py.MessageVerifier([public("k")]).verify(claims))
    assert list(map(type, asyncio.run(ask([b"", b"", "text", b""])))) == [bytes, TypeError, bytes]


def test_every_python_verifier_takes_a_list():
    Path("schema.toml").write_text('[[field]]\nname = "on"\ntype = "boolean"\n')
    sigcast("command keygen c --schema schema.toml --bits 2048")
    key = py.SecretKey.parse(Path("k.key").read_bytes())
    tables = '[[key]]\nfile = "k.pub"\nstreams = ["n*", "receipts"]\n'
    tables += '[[key]]\nfile = "c.pub"\nstreams = ["n*"]\nallow.on = true\n'
    first = sign_list(tables)
    second = sign_list(tables + '[[revoked]]\nfile = "k.pub"\n[[revoked]]\nfile = "c.pub"\n')
    commander = py.CommandSigner(
        py.CommandSecretKey.parse(Path("c.key").read_bytes()), "north", masks=0
    )
    flows, commands = py.Verifier(first, "north"), py.CommandVerifier(first, "north")
    request, log = py.Request(b"bid"), py.LogSigner(key, "news").sign(b"line\n")
    [receipt] = py.ReceiptIssuer(key).sign([request])

    def verdicts(listed):
        flows.set_keys(listed)
        commands.set_keys(listed)
        return outcomes(
            flows.verify(py.Signer(key, "north").sign([b"p"]))
            + commands.verify(commander.sign([{"on": True}, {"on": False}]))
            + py.Receipt.verify_all(listed, [str(receipt)], [request])
        ) + [bool(py.LogVerifier(listed).verify(log, [b"line\n"]))]

    assert verdicts(first) == ["delivered", "delivered", "forbidden", "delivered", True]
    assert verdicts(second) == ["outside_validity"] * 4 + [False]
    assert verdicts(first)[:3] == ["outside_validity"] * 3
    lenient = py.CommandVerifier(first, "north", max_age=None, recorded=False)
    late = first.ends + timedelta(seconds=1)
    assert outcomes(lenient.verify(commander.sign([{"on": True}]), now=late)) == [
        "outside_validity"
    ]
    with pytest.raises(py.BadKey, match="but the root is"):
        py.TrustList.parse(Path("l.list").read_text(), public("k"))


def test_c_signs_and_verifies_messages_and_takes_lists():
    sign_list('[[key]]\nfile = "k.pub"\nstreams = ["a*"]\n')
    sign_list('[[revoked]]\nfile = "k.pub"\n', "next.list")
    key, root = parse("secret_key", "k.key", ffi.NULL), parse("public_key", "root.pub")
    first, second = (parse("trust_list", name, root) for name in ("l.list", "next.list"))
    assert c.sigcast_trust_list_serial(first) < c.sigcast_trust_list_serial(second)
    header = ffi.new("sigcast_header[]", [(view(b"h"), view(b"v"))])
    batch = [
        {"topic": view(b"a"), "payload": view(b"x")},
        {
            "topic": view(b"ab"),
            "is_tombstone": True,
            "has_key": True,
            "headers": header,
            "header_count": 1,
        },
        {"topic": view(b"b")},
    ]
    signer, short, buffers = make(c.sigcast_message_signer_new, key), Buffers(3, 140), Buffers(3)
    assert (
        c.sigcast_message_signer_sign(signer, batch, 3, now(), short.array) == c.SIGCAST_ERROR_SHORT
    )
    ok(c.sigcast_message_signer_sign(signer, batch, 3, now(), buffers.array))
    proofs = buffers.read(3)
    assert [it.len for it in short.array] == list(map(len, proofs))
    [alike] = py.MessageVerifier([public("k")]).verify([("ab", None, proofs[1], b"", {"h": b"v"})])
    verifier = make(c.sigcast_message_verifier_new_trusting, first, *settings(mark_repeats=1))
    verdicts = ffi.new("sigcast_message_verdict[]", 5)

    def judge():
        messages, views = (
            [*batch, batch[0], {"topic": view(b"\xff")}],
            [view(it) for it in (proofs * 2)[:5]],
        )
        ok(c.sigcast_message_verifier_verify(verifier, messages, views, 5, now(), verdicts))
        return [name_of(verdict.outcome) for verdict in verdicts]

    assert judge() == ["delivered", "delivered", "forbidden", "duplicate", "malformed"]
    assert bytes(verdicts[1].id) == alike.id
    ok(c.sigcast_message_verifier_set_trust(verifier, second))
    assert judge()[0] == "unknown_key"
    flows = make(c.sigcast_verifier_new_trusting, first, b"abc", *settings())
    assert c_verify(flows, c_sign(key, b"abc", [b"p"]))[0][1] == "delivered"
    ok(c.sigcast_verifier_set_trust(flows, second))
    assert c_verify(flows, c_sign(key, b"abc", [b"p"]))[0][1] == "unknown_key"


def test_the_example_with_mqtt():
    need("mosquitto")
    with brokers.mosquitto(Path("mqtt").resolve()) as server:
        assert example("mqtt", server) == ["delivered", "delivered", "unsigned"]
