"""Signer and verifier as services, on loopback."""

import os
import pty
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

import captures
from program import SIGCAST, Service, Tap, payloads, refusal, send, sigcast, verify, wait_until
from reference import flow
from reference.schemes import PublicKey

pytestmark = pytest.mark.load


def signed_now(sent, options=""):
    """The packets of one run of a live signer, without its end mark."""
    wire = Tap()
    signer = Service(f"sign --key k.key {options} udp://127.0.0.1:0 {wire.url}")
    send(sent, signer.port)
    signer.stop()
    key = PublicKey.from_pem(sigcast("pubkey k.key").stdout.decode())
    stream = "".join(shlex.split(options)[1:])
    return [packet for packet in wire.close() if not flow.verify(packet, key, stream).mark]


@pytest.mark.parametrize(
    ("host", "options"),
    [
        ("127.0.0.1", ""),
        ("::1", ""),
        ("127.0.0.1", "--block 1"),
        ("127.0.0.1", "--delay 0 --degree star --node-bytes 20"),
        ("127.0.0.1", "--delay 5ms --degree 3 --threads 2"),
    ],
)
def test_payloads_of_every_size_cross_in_order(host, options):
    sent = [b"", *payloads(600, range(1, 1473)), bytes(9000), b"\xff" * 65507, b""]
    player, local = Tap(host), f"udp://[{host}]:0" if ":" in host else f"udp://{host}:0"
    verifier = Service(
        f"verify --key k.pub --threads {2 if 'threads' in options else 1} {local} {player.url}"
    )
    signer = Service(f"sign --key k.key {options} {local} {verifier.url}")
    send(sent, signer.port, host)
    assert player.wait_for(len(sent)) == sent
    assert signer.stop(how=signal.SIGTERM)["received"] == len(sent)
    report = verifier.stop()
    assert (report["delivered"], report["lost"]) == (len(sent), 0)


@pytest.mark.parametrize(
    ("host", "mtu", "room"), [("127.0.0.1", 1500, 1472), ("::1", 1500, 1452), ("::1", 600, 552)]
)
def test_no_packet_passes_the_mtu_and_the_user_is_told_once(host, mtu, room):
    wire = Tap(host)
    signer = Service(f"sign --key k.key --mtu {mtu} udp://127.0.0.1:0 {wire.url}")
    send([bytes(size) for size in range(room - 400, room + 10)], signer.port)
    signer.stop()
    assert max(map(len, wire.close())) == room
    assert signer.log.count("a block holds only") == signer.log.count("in pieces") == 1
    assert "--detached" in signer.log


def test_a_lone_packet_leaves_at_once_and_later_ones_wait_for_the_delay():
    wire = Tap()
    signer = Service(f"sign --key k.key --delay 1h udp://127.0.0.1:0 {wire.url}")
    assert "delay bound is 60 min" in signer.log
    send([b"first"], signer.port)
    wire.wait_for(1)
    send([b"second", b"third"], signer.port)
    time.sleep(0.3)
    assert len(wire.received) == 1
    assert signer.stop()["signatures"] == 2
    assert wire.close()[2].endswith(b"third")


def test_a_fixed_count_waits_for_a_full_block():
    wire = Tap()
    signer = Service(f"sign --key k.key --block 4 --delay none udp://127.0.0.1:0 {wire.url}")
    send(payloads(7, 10), signer.port)
    wire.wait_for(4)
    assert len(wire.close()) == 4


def test_a_delay_too_short_for_signing_is_warned_of():
    assert (
        "too slow" in Service("sign --key k.key --delay 1us udp://127.0.0.1:0 lines:/dev/null").log
    )


def test_forgeries_are_counted_by_reason_and_do_not_stop_the_genuine_packet():
    sent = payloads(20, 200)
    genuine = signed_now(sent)
    other_stream = signed_now([b"x"], "--stream other")[0]
    junk = [
        b"hello",
        genuine[0][:40],
        captures.flip(genuine[0], 21),
        captures.flip(genuine[0], 3),
        other_stream,
    ]
    player = Tap()
    verifier = Service(f"verify --key k.pub udp://127.0.0.1:0 {player.url}")
    send([*junk, *map(captures.flip, genuine), *genuine, *genuine], verifier.port)
    report = verifier.stop(status=1)
    assert player.close() == sent
    reasons = dict.fromkeys(["unsigned", "malformed", "unknown_key", "stale", "wrong_stream"], 1)
    assert (report["rejected"], report["duplicate"]) == ({**reasons, "bad_signature": 20}, 20)
    assert "clock skew" in verifier.log


def test_old_packets_are_stale_live_but_not_in_a_recording():
    packets = signed_now(payloads(5, 20))
    verifier = Service("verify --key k.pub --max-age 50ms udp://127.0.0.1:0")
    send(packets, verifier.port)
    assert verifier.stop(status=1)["rejected"] == {"stale": 5}
    captures.write("recording.pcap", packets)
    assert verify("recording.pcap")["delivered"] == 5
    assert verify("recording.pcap --max-age 1h", status=1)["rejected"] == {"stale": 5}
    captures.write("recording.pcap", packets, start=int(time.time()))
    assert verify("recording.pcap --max-age 1h")["delivered"] == 5


@pytest.mark.parametrize("crash", [False, True])
def test_with_state_a_restarted_verifier_delivers_no_replay(crash):
    packets, player = signed_now(payloads(30, 20)), Tap()
    command = f"verify --key k.pub --max-age 1h --state floor udp://127.0.0.1:0 {player.url}"
    verifier = Service(command)
    assert "in use" in refusal(command)
    send(packets, verifier.port)
    player.wait_for(30)
    if crash:
        verifier.kill()
        time.sleep(1)
    else:
        verifier.stop()

    verifier = Service(command)
    send(packets + signed_now([b"new"]), verifier.port)
    assert verifier.stop()["before_restart"] == 30
    assert player.close()[30:] == [b"new"]


@pytest.mark.parametrize(
    "content, cause",
    [
        ("", "no usable state"),
        ('{"version":1,"flo', "no usable state"),
        ('{"version":1}', "no usable state"),
        ('{"version":2,"floors":{}}', "is of version 2"),
    ],
)
def test_unreadable_state_stops_the_verifier_and_is_kept(content, cause):
    Path("floor").write_text(content)
    assert cause in refusal("verify --key k.pub --state floor udp://127.0.0.1:0")
    assert Path("floor").read_text() == content


def test_a_receiver_that_was_away_loses_nothing_once_it_is_back():
    gone = Tap()
    gone.close()
    signer = Service(f"sign --key k.key --block 1 udp://127.0.0.1:0 {gone.url}")
    send([b"unheard"] * 3, signer.port)
    time.sleep(0.2)
    back = Tap(port=gone.port)
    send([b"heard"], signer.port)
    assert back.wait_for(1)[0].endswith(b"heard")


def test_kernel_drops_are_reported():
    verifier = Service("verify --key k.pub udp://127.0.0.1:0?buffer_size=4096")
    verifier.process.send_signal(signal.SIGSTOP)
    send([bytes(1000)] * 200, verifier.port)
    verifier.process.send_signal(signal.SIGCONT)
    report = verifier.stop(status=1)
    assert report["kernel_drops"] == 200 - report["received"] > 0


def test_a_live_flow_is_recorded_as_it_comes():
    signer = Service("sign --key k.key udp://127.0.0.1:0?timeout=1500000 lines:signed.txt")
    send([b"one", b"two\n"], signer.port)
    wait_until(lambda: Path("signed.txt").read_text().count("\n") == 2)
    signer.wait()
    assert sigcast("verify --key k.pub lines:signed.txt lines:-").stdout == b"one\ntwo\n"


def test_a_line_crosses_a_pipeline_that_stays_open():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    signer = Service("sign --key k.key lines:- lines:-", ready="signing", **pipes)
    verifier = Service(
        "verify --key k.pub lines:- lines:-", ready="", **{**pipes, "stdin": signer.process.stdout}
    )
    for line in (b"one\n", b"two\n"):
        signer.process.stdin.write(line)
        assert verifier.process.stdout.readline() == line
    assert signer.stop()["delivered"] == verifier.wait()["delivered"] == 2


def test_mistakes_in_addresses_are_named():
    taken = Tap()
    assert "another program" in refusal(f"verify --key k.pub {taken.url}")
    assert "go round" in refusal("sign --key k.key udp://127.0.0.1:5999 udp://127.0.0.1:5999")
    assert "unknown option tll" in refusal("verify --key k.pub udp://127.0.0.1:0?tll=1")
    assert "needs a host" in refusal("sign --key k.key udp://127.0.0.1:0 udp://:5000")
    assert "no datagram arrived" in refusal("verify --key k.pub udp://127.0.0.1:0?timeout=1000")
    assert (
        "fifo_size has no effect" in Service("verify --key k.pub udp://127.0.0.1:0?fifo_size=9").log
    )


def test_a_terminal_gets_a_status_line_and_no_binary():
    ours, theirs = pty.openpty()
    Path("in").write_text("x\n")
    assert "terminal" in refusal("sign --key k.key lines:in -", stdout=theirs)
    command = [SIGCAST, "verify", "--key", "k.pub", "udp://127.0.0.1:0?timeout=700000"]
    subprocess.run(command, stderr=theirs, env={**os.environ, "TERM": "xterm"}, timeout=20)
    assert b"delivered 0, lost 0" in os.read(ours, 1 << 16)
