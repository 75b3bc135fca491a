"""The C library, through its header."""

import os
import re
from pathlib import Path

import pytest

from bindings import (
    BUILT,
    Buffers,
    c,
    c_push,
    c_sign,
    c_take,
    c_verify,
    error,
    ffi,
    make,
    name_of,
    now,
    ok,
    parse,
    settings,
    view,
)
from program import ROOT, payloads, sigcast, tool
from scripts import interfaces

FUNCTIONS = re.findall(r"\b(sigcast_\w+)\(", " ".join(interfaces.c()))
TOUR = """\
packet: bid 41
packet: bad_signature
packet: trade 42
command: action = open
command: duplicate
receipt: delivered
"""


def secret(path="k.key"):
    return parse("secret_key", path, ffi.NULL)


def verifier(path="k.pub", stream=b"", **options):
    return make(
        c.sigcast_verifier_new, [parse("public_key", path)], 1, stream, *settings(**options)
    )


def test_the_example_builds_both_ways_and_is_clean_under_valgrind():
    tool(f"{ROOT}/packaging/install-c 'my prefix'", env={**os.environ, "BUILT": str(BUILT)})
    Path("c.toml").write_text("[[field]]\nname = 'action'\nvalues = ['open', 'close']")
    sigcast("command keygen c --schema c.toml --bits 2048")
    env = {
        **os.environ,
        "PKG_CONFIG_PATH": "my prefix/lib/pkgconfig",
        "LD_LIBRARY_PATH": "my prefix/lib",
    }
    build = (
        f"cc -std=c11 -Wall -Wextra -Wpedantic -Werror -s {ROOT}/crates/sigcast-c/examples/tour.c"
    )
    flags = tool("pkg-config --cflags --libs sigcast", env=env).decode()
    tool(f"{build} -o shared {flags}")
    flags = tool("pkg-config --static --cflags --libs sigcast", env=env).decode()
    tool(f"{build} -o static {flags.replace('-lsigcast', '-l:libsigcast.a')}")

    assert b"[libsigcast.so.0]" in tool("readelf -d shared")
    assert tool("./static c.key").decode() == TOUR
    tool("strip -S 'my prefix/lib/libsigcast.so.0'")
    valgrind = "valgrind -q --error-exitcode=9 --leak-check=full"
    assert tool(f"{valgrind} ./shared c.key", env=env).decode() == TOUR
    tool(f"c++ -Wall -Wextra -Werror -fsyntax-only -x c++ {interfaces.HEADER}")


def test_the_library_exports_the_header_and_nothing_else():
    symbols = tool(f"nm -D --defined-only --format=just-symbols {BUILT}/libsigcast_c.so")
    assert sorted(symbols.decode().split()) == sorted(FUNCTIONS)


def test_null_everywhere_gives_a_code():
    for name in FUNCTIONS:
        function = getattr(c, name)
        kind = ffi.typeof(function)
        zeros = [ffi.new(ffi.getctype(argument, "*"))[0] for argument in kind.args]
        result = function(*zeros)
        if kind.result.cname == "int32_t":
            assert result == c.SIGCAST_ERROR_NULL and error().endswith("is null"), name


def test_a_null_or_absurd_datagram_fails_its_batch_and_uses_up_nothing():
    packet, judge = c_sign(secret(), b"", [b"one"])[0], verifier()
    verdicts = ffi.new("sigcast_verdicts *", (ffi.NULL, 99))
    for wrong, status in [
        ((ffi.NULL, 5), c.SIGCAST_ERROR_NULL),
        ({**view(packet), "len": 2**64 - 1}, c.SIGCAST_ERROR_INVALID),
    ]:
        arrivals = [{"datagram": view(packet)}, {"datagram": wrong}]
        assert c.sigcast_verifier_verify(judge, arrivals, 2, now(), verdicts) == status
        assert verdicts.count == 0
    assert c_verify(judge, [packet, b""]) == [(0, "delivered", b"one"), (1, "unsigned", b"")]


def test_a_short_buffer_says_what_it_needs_and_loses_no_packet():
    signer, taken = make(c.sigcast_signer_new, secret(), b"", ffi.NULL, 0), ffi.new("size_t *")
    c_push(signer, [b"a", b"b" * 500, b"c"])
    short = Buffers(3, 300)
    assert c.sigcast_signer_take(signer, short.array, 3, now(), taken) == c.SIGCAST_ERROR_SHORT
    packets = short.read(taken[0]) + c_take(signer)
    assert (taken[0], short.array[1].len) == (1, len(packets[1]))
    assert [payload for *_, payload in c_verify(verifier(), packets)] == [b"a", b"b" * 500, b"c"]

    pem = ffi.new("sigcast_buffer *")
    assert c.sigcast_secret_key_to_pem(secret(), pem) == c.SIGCAST_ERROR_SHORT
    exact = Buffers(1, pem.len)
    ok(c.sigcast_secret_key_to_pem(secret(), exact.array))
    assert exact.read(1) == [Path("k.key").read_bytes()]


def test_no_numbered_receipt_is_written_unless_all_fit():
    issuer, requests = make(c.sigcast_issuer_new, secret()), ffi.new("sigcast_request[]", 2)
    for at in range(2):
        ok(c.sigcast_request_init(c.SIGCAST_RECEIPT, view(b"bid"), requests + at))
    lines = Buffers(2)
    lines.array[1].capacity = 10
    assert (
        c.sigcast_issuer_sign(issuer, requests, 2, 7, now(), lines.array) == c.SIGCAST_ERROR_SHORT
    )
    assert lines.memory[0][0] == 0 and lines.array[1].len > 10
    lines.array[1].capacity = lines.array[1].len
    ok(c.sigcast_issuer_sign(issuer, requests, 2, 7, now(), lines.array))

    verdicts, second = ffi.new("sigcast_receipt_verdict[]", 2), lines.read(2)[1]
    ok(
        c.sigcast_receipts_verify(
            parse("public_key", "k.pub"), [view(second)] * 2, requests, 2, verdicts
        )
    )
    assert [(name_of(v.outcome), v.number) for v in verdicts] == [
        ("other_nonce", 0),
        ("delivered", 8),
    ]


@pytest.mark.parametrize(
    "options, why",
    [
        ({"block": 0}, "from 1 to 65536"),
        ({"degree": 1}, "SIGCAST_DEGREE"),
        ({"node_bytes": 8}, "SIGCAST_NODE_BYTES"),
        ({"max_packet": 50}, "needs at least"),
        ({"redundancy": 10}, "needs SIGCAST_DETACHED"),
        ({"max_age": 1}, "not for this object"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_reason(options, why):
    signer = ffi.new("sigcast_signer **", ffi.cast("sigcast_signer *", 1))
    assert (
        c.sigcast_signer_new(secret(), b"", *settings(**options), signer) == c.SIGCAST_ERROR_INVALID
    )
    assert why in error() and signer[0] == ffi.NULL


def test_a_passphrase_has_its_own_code():
    Path("phrase").write_text("open sesame\n")
    sigcast("keygen p --passphrase-file phrase")
    file, key = Path("p.key").read_bytes(), ffi.new("sigcast_secret_key **")
    assert c.sigcast_secret_key_parse(view(file), ffi.NULL, key) == c.SIGCAST_ERROR_PASSPHRASE
    assert c.sigcast_secret_key_parse(view(b"junk"), ffi.NULL, key) == c.SIGCAST_ERROR_KEY
    packets = c_sign(parse("secret_key", "p.key", b"open sesame"), b"", [b"in"])
    assert c_verify(verifier("p.pub"), packets) == [(0, "delivered", b"in")]


def test_a_block_waits_for_its_timeout():
    signer = make(c.sigcast_signer_new, secret(), b"", *settings(delay=500))
    start, wait = now(), ffi.new("uint64_t *")
    ok(c.sigcast_signer_timeout(signer, start, wait))
    assert wait[0] == c.SIGCAST_NO_LIMIT
    c_push(signer, [b"after a quiet spell"], start)
    assert len(c_take(signer, start)) == 1
    c_push(signer, [b"one", b"two"], start + 100)
    ok(c.sigcast_signer_timeout(signer, start + 100, wait))
    assert (wait[0], c_take(signer, start + 499), len(c_take(signer, start + 500))) == (400, [], 2)


def test_a_full_signer_says_how_many_it_took():
    signer, pushed = make(c.sigcast_signer_new, secret(), b"", ffi.NULL, 0), ffi.new("size_t *")
    status = c.sigcast_signer_push(signer, [view(bytes(1 << 20))] * 100, 100, now(), pushed)
    assert status == c.SIGCAST_ERROR_BACKLOG and 40 < pushed[0] < 100


def test_payloads_that_waited_outlive_their_datagrams():
    sent, judge = payloads(20, 100), verifier(detached=1)
    shards = c_sign(secret(), b"", sent, detached=1)
    arrived = [bytearray(payload) for payload in [*sent, b"forged"]]
    assert {outcome for _, outcome, _ in c_verify(judge, arrived)} == {"waiting"}
    for datagram in arrived:
        datagram[:] = bytes(len(datagram))
    released = c_verify(judge, shards, c.sigcast_verifier_manifests)
    assert [(tag, payload) for tag, outcome, payload in released if outcome == "delivered"] == list(
        enumerate(sent)
    )
    assert c_verify(judge, [], time=now() + 3_000_000) == [(20, "unverifiable", b"")]


def test_replays_floors_streams_and_new_keys():
    sigcast("keygen o")
    packets, judge, lost = (
        c_sign(secret(), b"a", payloads(4, 9)),
        verifier(stream=b"a"),
        ffi.new("uint64_t *"),
    )

    def outcomes(judge, datagrams, **more):
        return [outcome for _, outcome, _ in c_verify(judge, datagrams, **more)]

    assert outcomes(judge, [packets[0], packets[2], packets[2]]) == [
        "delivered",
        "delivered",
        "duplicate",
    ]
    ok(c.sigcast_verifier_lost(judge, lost))
    assert lost[0] == 1
    assert outcomes(judge, packets[3:], time=now() + 11_000_000) == ["stale"]
    assert outcomes(verifier(stream=b"a", recorded=1), packets[3:], time=1) == ["delivered"]
    assert outcomes(verifier(stream=b"b"), packets[3:]) == ["wrong_stream"]
    restarted = verifier(stream=b"a")
    ok(c.sigcast_verifier_raise_floor(restarted, parse("public_key", "k.pub"), now()))
    assert outcomes(restarted, packets[:1]) == ["stale"]
    ok(c.sigcast_verifier_set_keys(judge, [parse("public_key", "o.pub")], 1))
    assert outcomes(judge, packets[3:])[0] in ("unknown_key", "bad_signature")


def test_a_forward_secure_key_signs_seals_and_forgets():
    sigcast("keygen f --forward --period 1m --lifetime 10m")
    key, changed = parse("forward_key", "f.key"), ffi.new("bool *")
    wire = c_sign(make(c.sigcast_forward_key_signing, key), b"", [b"one"])
    verdicts = c_verify(verifier("f.pub"), wire)
    assert [outcome for _, outcome, _ in verdicts].count("delivered") == 1
    assert (verdicts[0][1], verdicts[-1][1]) == ("shard", "shard")

    later, hour = now() + 130_000_000, 3_600_000_000
    signer = make(c.sigcast_signer_new, make(c.sigcast_forward_key_signing, key), b"", ffi.NULL, 0)
    c_push(signer, [b"two"], later)
    buffers = Buffers(1)
    status = c.sigcast_signer_take(signer, buffers.array, 1, later, ffi.new("size_t *"))
    assert status == c.SIGCAST_ERROR_EXPIRED
    assert (
        c.sigcast_forward_key_advance(key, later * 1000, hour, changed) == c.SIGCAST_ERROR_INVALID
    )
    ok(c.sigcast_forward_key_advance(key, later, hour, changed))
    verdicts = c_verify(verifier("f.pub"), c_take(signer, later), time=later)
    assert [payload for *_, payload in verdicts if payload] == [b"two"]
    pem = Buffers(1, 1 << 20)
    ok(c.sigcast_forward_key_to_pem(key, pem.array))
    Path("later.key").write_bytes(pem.read(1)[0])
    assert changed[0] and b'"stored_period":2' in sigcast("inspect later.key --json").stdout
