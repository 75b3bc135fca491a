"""Signers of commands and of a group's packets, on mock machines and networks in namespaces."""

import itertools
import json
import os
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest

import groups
from bindings import py
from evolving import clock
from namespaces import Host, isolated
from program import ANY, SIGCAST, Service, Tap, send, sigcast, tool, wait_until

COMMAND = b'{"action": "open"}'


def keygen():
    Path("c.toml").write_text("[[field]]\nname = 'action'\nvalues = ['open', 'close']")
    sigcast("command keygen c --schema c.toml --bits 2048")


def stand_in_for(device_name):
    """Puts a file in the device's place, in this namespace. Returns what reports a restore."""
    os.mkdir("dev")
    for name in ["null", "urandom"]:
        Path("dev", name).touch()
        tool(f"mount --bind /dev/{name} dev/{name}")
    os.mkdir("dev/shm")
    tool("mount --rbind dev /dev")
    path = Path("dev", device_name)
    fork = b"5,9,9,-;random: crng reseeded due to virtual machine fork\n"
    page = b"VCLK" + struct.pack("<IH14xQ", 4096, 1, 1 << 8).ljust(4092, b"\0")
    path.write_bytes(fork if device_name == "kmsg" else page)

    def report(is_restore):
        with open(path, "r+b") as file:
            if device_name == "kmsg":
                file.seek(0, os.SEEK_END)
                file.write(fork if is_restore else b"6,8,8,-;eth0: link is up\n")
            else:
                file.seek(104 if is_restore else 72)
                file.write(os.urandom(8))

    return report


@pytest.mark.parametrize("device", ["vmclock0", "kmsg"])
@isolated
def test_a_new_generation_of_the_machine_empties_both_pools(device):
    keygen()
    groups.create("alice")
    report, link = stand_in_for(device), Tap()
    member = py.GroupSigner(py.GroupMember.parse(Path("alice.key").read_text()), tokens=3)
    signer = Service(f"command sign --key c.key --masks 3 {ANY} {link.url}", "pool is full")
    assert f"watching /dev/{device}" in signer.log and member.refill() == 3
    report(is_restore=False)
    assert member.refill() == 0

    wait_until(lambda: signer.ports)
    restored_at = time.time_ns() // 1000
    report(is_restore=True)
    send([COMMAND], signer.port)
    assert int.from_bytes(link.wait_for(1)[0][15:22], "big") > restored_at
    wait_until(lambda: "all masks are made anew" in signer.log)
    assert member.refill() == 3


def test_a_group_s_signer_drops_its_tokens_when_the_clock_jumps():
    groups.create("alice")
    groups.write("plain.pcap", groups.packets())
    with (
        open("log", "wb") as log,
        subprocess.Popen(
            [SIGCAST, "group", "sign", "--key", "alice.key", "-", "signed.pcap"],
            stdin=subprocess.PIPE,
            stderr=log,
            env=clock("+0"),
        ) as signer,
    ):
        signer.stdin.write(Path("plain.pcap").read_bytes())
        signer.stdin.flush()
        steps = itertools.cycle(["+1m", "+0"])
        wait_until(lambda: clock(next(steps)) and "tokens are made anew" in Path("log").read_text())


@isolated
def test_a_signer_that_others_can_reach_signs_for_its_sources_and_reloads():
    keygen()
    centre, operator, stranger = Host(1), Host(2), Host(3)
    for url, option, expected in [
        (f"udp://:5000?sources={operator.address}", "", ["open", "open"]),
        ("udp://:5000", "--any-source", ["close", "open", "close", "open"]),
    ]:
        with centre.entered():
            link = Tap()
            signer = Service(f"command sign --key c.key --masks 0 {option} {url} {link.url}")
        for round_ in [1, 2]:
            for host, action in [(stranger, "close"), (operator, "open")]:
                with host.entered():
                    send([json.dumps({"action": action}).encode()], 5000, centre.address)
            link.wait_for(round_ * len(expected) // 2)
            signer.process.send_signal(signal.SIGHUP)
            wait_until(lambda signer=signer, round_=round_: signer.log.count("reloaded") == round_)
        signer.stop()
        verifier = py.CommandVerifier(
            [py.CommandPublicKey.parse(Path("c.pub").read_text())], max_age=None
        )
        assert sorted(each.command["action"] for each in verifier.verify(link.close())) == sorted(
            expected
        )
