"""The library for microcontrollers, on an emulated Cortex-M4."""

import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from bindings import py
from portable import BUILDS, device_library, on_device
from program import refusal, sigcast
from reference.schemes import PublicKey
from scripts import device
from scripts.device import NO_CLOCK
from test_commands import OPEN, SCHEMA, under_the_mask_of

pytestmark = BUILDS
START = datetime(2030, 1, 1, tzinfo=UTC)
NOW = int(START.timestamp()) * 10**6


def bare(name="k"):
    return PublicKey.from_pem(Path(f"{name}.pub").read_text()).encoded


def signer(name="k", **options):
    return py.Signer(py.SecretKey.parse(Path(f"{name}.key").read_bytes()), "s", **options)


def statuses(start, datagrams, now=NO_CLOCK, call=b"p"):
    """The status of each datagram, and the state after them."""
    calls = [*start, *((now, call + datagram) for datagram in datagrams), (0, call.upper())]
    started, *answers, (_, state) = on_device(calls)
    assert started[0] == "ok"
    return [status for status, _ in answers], state


def test_the_published_vectors_and_the_targets():
    device_library()
    assert device.check_vectors(Path.cwd()) > 70
    assert device.report(Path.cwd())


def test_no_packet_is_accepted_twice_whatever_the_order_and_across_a_restart():
    own, rng, packets = signer(), random.Random(1), []
    for at, size in enumerate([1] * 40 + [200, 3, 70]):
        packets += own.sign([b"p"] * size, now=START + timedelta(milliseconds=at))
    start = device.start("ed25519", bare(), "s")
    nearly = sorted(packets, key=lambda packet: packets.index(packet) + rng.randrange(8))
    found, state = statuses(start, nearly + rng.sample(packets, 60))
    assert found[: len(packets)] == ["ok"] * len(packets)
    assert set(found[len(packets) :]) == {"duplicate", "stale"}
    later = own.sign([b"q"], now=START + timedelta(seconds=1))
    restarted = device.start("ed25519", bare(), "s", state)
    assert statuses(restarted, packets[-1:] + later)[0] == ["stale", "ok"]


def test_a_known_block_lets_no_altered_packet_in():
    first, second = signer().sign([b"first", b"second"], now=START)
    altered = [
        second[:at] + bytes([second[at] ^ 4]) + second[at + 1 :] for at in range(len(second))
    ]
    found, _ = statuses(device.start("ed25519", bare(), "s"), [first, *altered, second], NOW)
    assert [at for at, status in enumerate(found) if status == "ok"] == [0, len(found) - 1]


def test_freshness_with_and_without_a_clock():
    ages = [-6, 6, 0, 4, -4]
    packets = [signer().sign([b"p"], now=START + timedelta(seconds=age))[0] for age in ages]
    start = device.start("ed25519", bare(), "s", max_age=5000)
    assert statuses(start, packets, NOW)[0] == ["stale", "stale", "ok", "ok", "ok"]
    assert statuses(start, packets)[0] == ["ok", "ok", "stale", "ok", "stale"]
    assert statuses(start, packets, now=0)[0] == ["stale"] * 5


@pytest.mark.parametrize("options", ["1024 --bits 2048", "43 --effs-t 3 --bits 4096"])
def test_effs_keys_of_other_shapes(options):
    sigcast(f"keygen e --scheme effs --effs-k {options}")
    own = signer("e", max_packet=60_000)
    packets = [own.sign([b"p"])[0] for _ in range(8)]
    forged = packets[0][:-100] + bytes([packets[0][-100] ^ 1]) + packets[0][-99:]
    found, _ = statuses(device.start("effs", bare("e"), "s"), [forged, *packets])
    assert found == ["bad_signature"] + ["ok"] * 8


def test_a_verifier_that_is_set_up_wrongly_refuses_everything():
    [packet], good = signer().sign([b"p"]), device.start("ed25519", bare(), "s")
    state = statuses(good, [packet])[1]
    sigcast("keygen other")
    wrong = {
        "bad_key": [("effs", bare(), "s"), ("ed25519", bytes(32), "s"), ("ed25519", b"", "s")],
        "bad_state": [
            ("ed25519", bare(), "s", b"\xff" * 32),
            ("ed25519", bare(), "s", bytes(32)),
            ("ed25519", bare(), "s", state[:5] + b"\0" + state[6:]),
            ("ed25519", bare(), "other", state),
            ("ed25519", bare("other"), "s", state),
        ],
        "misuse": [("ed25519", bare(), "s", b"", 0)],
    }
    verify = (NO_CLOCK, b"p" + packet)
    calls, expected = [verify, (0, b"c"), (0, b"faction")], ["misuse"] * 3
    for status, starts in wrong.items():
        for start in starts:
            calls += [*good, *device.start(*start), verify]
            expected += ["ok", status, "misuse"]
    assert [status for status, _ in on_device(calls)] == expected


def test_commands_keep_their_order_and_a_reused_mask_ends_the_key():
    Path("c.toml").write_text(SCHEMA)
    sigcast("command keygen c --schema c.toml --bits 2048")
    key = device.bare_command_key(Path("c.pub").read_text())
    own = py.CommandSigner(py.CommandSecretKey.parse(Path("c.key").read_bytes()), masks=8)
    old, new, newer, last = own.sign([OPEN, OPEN, OPEN | {"action": "close"}, OPEN])

    def verify(datagrams, state=b"", now=NO_CLOCK):
        return statuses(device.start("commands", key, "", state, 60_000), datagrams, now, b"c")

    assert verify([new], now=NOW)[0] == ["stale"]
    found, state = verify([new, new, old], now=int(datetime.now().timestamp()) * 10**6)
    assert found == ["ok", "duplicate", "superseded"]
    assert verify([new, old, newer], state)[0] == ["duplicate", "superseded", "ok"]
    found, state = verify([new, under_the_mask_of(new, newer), last])
    assert found == ["ok", "unsafe_key", "unsafe_key"] and verify([last], state)[0] == [
        "unsafe_key"
    ]


def test_only_a_key_that_a_device_takes_becomes_an_array():
    sigcast("keygen p --scheme p256")
    assert "a device takes" in refusal("inspect --c-array key p.pub")
    assert "secret" in refusal("inspect --c-array key k.key")
    assert "a name in C" in refusal("inspect --c-array 'a[0];' k.pub")
