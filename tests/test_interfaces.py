"""What is signed through Rust, C, Python or the program verifies through all of them."""

import json
import subprocess
from ipaddress import ip_address
from pathlib import Path

import pytest

import captures
import groups
from bindings import (
    BUILT,
    Buffers,
    c,
    c_sign,
    c_sign_command,
    c_value,
    c_verify,
    c_verify_commands,
    error,
    ffi,
    make,
    name_of,
    now,
    ok,
    parse,
    py,
    settings,
    view,
)
from program import HUNG, payloads, sigcast
from receipts import Server

SCHEMA = """
field = [
  { name = "site", constant = "north" },
  { name = "target", type = "ipv4" },
  { name = "level", range = [-5, 63], optional = true },
  { name = "urgent", type = "boolean" },
  { name = "note", type = "text" },
  { name = "blob", type = "bytes", max_bytes = 8 },
]
"""
COMMAND = {
    "site": "north",
    "target": ip_address("10.1.2.3"),
    "level": -2,
    "urgent": True,
    "note": "größer",
    "blob": b"\0\xff",
}
AS_JSON = {**COMMAND, "target": "10.1.2.3", "blob": "00ff"}


def load(kind, path):
    return kind.parse(Path(path).read_bytes())


def write_capture(datagrams):
    captures.write("in.pcap", datagrams)
    return "in.pcap"


def through_rust(job, key, datagrams):
    lines = "".join(f"{one.hex()}\n" for one in datagrams)
    command = [BUILT / "examples/hex", job, key, "s"]
    done = subprocess.run(
        command, input=lines, capture_output=True, text=True, check=True, timeout=HUNG
    )
    return [bytes.fromhex(line) for line in done.stdout.splitlines()]


def through_program(job, key, datagrams):
    sigcast(f"{job} --key {key} --stream s {write_capture(datagrams)} {job}.pcap", status=(0, 1))
    return captures.datagrams(f"{job}.pcap")


def c_delivered(datagrams):
    verifier = make(
        c.sigcast_verifier_new, [parse("public_key", "n.pub")], 1, b"s", *settings(recorded=1)
    )
    return [
        payload for _, outcome, payload in c_verify(verifier, datagrams) if outcome == "delivered"
    ]


def python_delivered(datagrams):
    verifier = py.Verifier([load(py.PublicKey, "n.pub")], "s", max_age=None)
    return [verdict.payload for verdict in verifier.verify(datagrams) if verdict]


@pytest.mark.parametrize("scheme", ["ed25519", "p256"])
def test_flows(scheme):
    key = py.SecretKey.generate(scheme)
    Path("n.key").write_text(key.to_pem())
    Path("n.pub").write_text(key.public_key.to_pem())
    sent = [b"", *payloads(300, range(4, 1000)), *payloads(3, 5000, seed=1), b"last"]
    for packets in [
        through_rust("sign", "n.key", sent),
        c_sign(parse("secret_key", "n.key", ffi.NULL), b"s", sent, degree=3, node_bytes=20),
        py.Signer(key, "s", degree=0, block=8).sign(sent, last=True),
        through_program("sign", "n.key", sent),
    ]:
        packets[-1] = packets[-1][:-1] + b"X"
        assert through_rust("verify", "n.pub", packets) == sent[:-1]
        assert c_delivered(packets) == sent[:-1]
        assert python_delivered(packets) == sent[:-1]
        assert through_program("verify", "n.pub", packets) == sent[:-1]


def test_commands():
    key = py.CommandSecretKey.generate(SCHEMA, bits=2048)
    Path("c.key").write_text(key.to_pem())
    Path("c.pub").write_text(key.public_key.to_pem())

    signer, buffers = (
        make(c.sigcast_command_signer_new, parse("command_secret_key", "c.key"), b"s", ffi.NULL, 0),
        Buffers(1),
    )
    assert c_sign_command(signer, {**COMMAND, "level": 64}, buffers) == c.SIGCAST_ERROR_SCHEMA
    assert "level" in error()
    assert c_sign_command(signer, COMMAND, Buffers(1, 99)) == c.SIGCAST_ERROR_SHORT
    ok(c_sign_command(signer, COMMAND, buffers))
    in_python = py.CommandSigner(key, "s", masks=2)
    assert 2 <= in_python.refill() <= 4
    with pytest.raises(py.BadValue, match="level"):
        in_python.sign([{**COMMAND, "level": 64}])
    sigcast(
        "command sign --key c.key --stream s lines:- sign.pcap", input=json.dumps(AS_JSON).encode()
    )
    signed = buffers.read(1) + in_python.sign([COMMAND]) + captures.datagrams("sign.pcap")
    arrived = [signed[0][:-1] + b"X", *signed, signed[1]]
    outcomes = ["bad_signature", "delivered", "delivered", "delivered", "duplicate"]

    def in_c(public):
        verifier = make(c.sigcast_command_verifier_new, [public], 1, b"s", *settings(recorded=1))
        return c_verify_commands(verifier, arrived)

    public = parse("command_public_key", "c.pub")
    assert in_c(public) == [
        (outcome, COMMAND if outcome == "delivered" else {}) for outcome in outcomes
    ]
    verdicts = py.CommandVerifier([key.public_key], "s", max_age=None).verify(arrived)
    assert [(v.outcome, v.command) for v in verdicts] == [
        (o, COMMAND if o == "delivered" else None) for o in outcomes
    ]
    done = sigcast(
        f"command verify --key c.pub --stream s {write_capture(arrived)} lines:-", status=1
    )
    assert [json.loads(line) for line in done.stdout.splitlines()] == [AS_JSON] * 3

    limited = make(
        c.sigcast_command_public_key_limited, public, b"level", [(c_value(0), c_value(9))], 1
    )
    assert in_c(limited)[1] == ("forbidden", {"level": -2})
    verifier = py.CommandVerifier(
        [key.public_key.limited("level", [(0, 9), range(20, 30), 40, None])], "s", max_age=None
    )
    [verdict] = verifier.verify(signed[:1])
    assert (bool(verdict), verdict.command, verdict.forbidden) == (False, None, ("level", -2))
    verifier.set_keys([key.public_key])
    verifier.raise_floor(key.public_key, verdicts[3].serial)
    assert [v.outcome for v in verifier.verify(signed)] == ["stale", "delivered", "stale"]


def test_receipts():
    Path("bid").write_bytes(b"my bid")
    sigcast("receipt delegate --key k.key replica")
    request, lines = ffi.new("sigcast_request *"), Buffers(1)
    ok(c.sigcast_request_init(c.SIGCAST_RECEIPT, view(b"my bid"), request))
    ok(c.sigcast_issuer_sign(parse("issuer", "replica.key"), request, 1, 0, now(), lines.array))
    issuers = [py.ReceiptIssuer(load(py.SecretKey, "k.key")), load(py.ReceiptIssuer, "replica.key")]
    in_python = [
        str(issuer.sign([py.Request(b"other"), py.Request(b"my bid")])[1]).encode()
        for issuer in issuers
    ]
    server = Server()
    sigcast(f"receipt get --key k.pub --server {server.http} bid")

    for line in [*lines.read(1), *in_python, Path("bid.receipt").read_bytes()]:
        Path("line").write_bytes(line)
        sigcast("receipt verify --key k.pub bid line")
        verdict = ffi.new("sigcast_receipt_verdict *")
        ok(c.sigcast_request_take_nonce(request, view(line)))
        ok(
            c.sigcast_receipts_verify(
                parse("public_key", "k.pub"), [view(line)], request, 1, verdict
            )
        )
        assert name_of(verdict.outcome) == "delivered"
        receipt, key = py.Receipt.parse(line), load(py.PublicKey, "k.pub")
        receipt.verify(key, py.Request(b"my bid", nonce=receipt.nonce))
        with pytest.raises(py.Rejected, match="another document"):
            receipt.verify(key, py.Request(b"my bit", nonce=receipt.nonce))


def test_groups():
    groups.create("a")
    sent, group = groups.packets(), load(py.Group, "g/group.pub")
    signed = py.GroupSigner(load(py.GroupMember, "a.key")).sign(sent)
    groups.write("python.pcap", signed)
    assert groups.sender(2, "python.pcap") == "a"
    verdicts = py.GroupVerifier([group], max_age=None).verify(groups.sign("a", sent))
    assert [verdict.packet for verdict in verdicts] == sent
