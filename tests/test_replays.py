"""With no option given, nothing stale is delivered, and nothing twice."""

import os
import time
from pathlib import Path

import pytest

import captures as c
from evolving import clock
from program import ANY, Service, Tap, payloads, send, sigcast, sign, verify


def test_an_old_line_from_a_pipe_is_stale_and_from_a_file_is_not():
    sign("lines:- lines:old", input=b"open\n", env=clock("-30d"))
    old = Path("old").read_bytes()
    done = sigcast("verify --key k.pub lines:- lines:-", input=old, status=1)
    assert done.stdout == b"" and "--max-age none" in done.stderr
    assert verify("--max-age none lines:-", input=old)["delivered"] == 1
    with open("old") as stored:
        assert verify("lines:-", stdin=stored)["delivered"] == 1


def test_a_piped_capture_is_live_if_its_frames_are_dated_now():
    c.write("in.pcap", [b"open"])
    sign("in.pcap old.pcap", env=clock("-30d"))
    assert verify("-", input=Path("old.pcap").read_bytes())["delivered"] == 1
    c.write("replayed.pcap", c.datagrams("old.pcap"), start=int(time.time()))
    replayed = Path("replayed.pcap").read_bytes()
    assert verify("-", input=replayed, status=1)["rejected"] == {"stale": 1}


def test_a_line_is_delivered_once_however_often_its_pipe_is_opened():
    signed = sigcast("sign --key k.key lines:- lines:-", input=b"open\n").stdout
    outputs = [sigcast("verify --key k.pub lines:- lines:-", input=signed).stdout for _ in range(2)]
    assert outputs == [b"open\n", b""]


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("is_detached", [False, True])
def test_nothing_is_delivered_twice_across_a_restart(is_killed, is_detached):
    links, player = [Tap() for _ in range(1 + is_detached)], Tap()
    inputs = [Tap() for _ in links]
    for tap in inputs:
        tap.close()

    def endpoints(taps):
        return " --detached ".join(tap.url for tap in taps)

    def replay():
        time.sleep(0.3)
        for link, tap in zip(links, inputs, strict=True):
            send(list(link.received), tap.port)

    def start():
        verifier = Service(f"verify --key k.pub {endpoints(inputs)} {player.url}")
        verifier.wait_for_ports(len(inputs))
        return verifier

    signer, first = Service(f"sign --key k.key {ANY} {endpoints(links)}"), start()
    old = payloads(20, 100)
    send(old, signer.port)
    replay()
    player.wait_for(20)
    first.kill() if is_killed else first.stop()
    second = start()
    send([b"new"], signer.port)
    replay()
    player.wait_for(21)
    assert second.stop()["before_restart"] == 20
    assert player.close() == [*old, b"new"]


def test_verifiers_with_other_outputs_keep_their_state_apart():
    home = Path("service-state").resolve()
    home.mkdir()
    env = os.environ | {"STATE_DIRECTORY": str(home)}
    signed = sigcast("sign --key k.key lines:- lines:-", input=b"open\n").stdout
    for output in "ab":
        assert verify(f"lines:- lines:{output}", input=signed, env=env)["delivered"] == 1
    assert verify("lines:- lines:a", input=signed, env=env)["before_restart"] == 1
    assert list(home.iterdir())
