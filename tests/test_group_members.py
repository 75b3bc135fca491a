"""Joining, opening and revocation, as an issuer, members and trustees do them."""

import base64
import functools
import http.server
import json
import os
import random
import shutil
import subprocess
import threading
import time
from pathlib import Path

import pytest

import captures as c
import groups as g
from program import SIGCAST, Running, refusal, sigcast, wait_until

ONE = g.packets()[:1]


def share(trustee, frames=1, case="c-7"):
    arguments = f"--key g/trustee-{trustee}.key --group g/group.pub --case {case} --frame {frames}"
    sigcast(f"group share {arguments} signed.pcap {trustee}.share")
    return f"{trustee}.share"


def alter(path, at):
    content = json.loads(Path(path).read_text())
    record = c.flip(base64.b64decode(content["frames"]["1"]), at)
    content["frames"]["1"] = base64.b64encode(record).decode()
    Path(path).write_text(json.dumps(content))


def log(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_a_join_by_files_and_a_ruling_that_names_the_identity():
    g.create("alice")
    sigcast("group join request --group g/group.pub --identity k.key 'Zoë 2'")
    assert "awaits the issuer's reply" in refusal("group sign --key 'Zoë 2.key' - -")
    sigcast("keygen other")
    assert "and not other.pub" in refusal("group join issue g 'Zoë 2.request' --identity other.pub")
    for _ in range(2):
        sigcast("group join issue g 'Zoë 2.request' --identity k.pub")
    assert "another key's request" in refusal("group join finish --key alice.key 'Zoë 2.reply'")
    sigcast("group join finish --key 'Zoë 2.key' 'Zoë 2.reply'")
    assert {os.stat(key).st_mode & 0o777 for key in ["Zoë 2.key", "alice.key", "g/issuer.key"]} == {
        0o600
    }
    assert sigcast("group members g").stdout.decode() == "Zoë 2\nalice\n"

    g.sign("'Zoë 2'", ONE)
    assert g.sender(1, trustees=f"{g.TRUSTEES} --ruling ruling") == "Zoë 2"
    assert (
        sigcast("group judge --key g/group.pub --identity k.pub ruling").stdout.decode()
        == "Zoë 2\n"
    )
    for option, is_proved in [("", False), ("--identity k.pub", True)]:
        done = sigcast(f"group judge --key g/group.pub --json {option} ruling")
        assert ("the name is unproved" in done.stderr) != is_proved
        assert ("the ruling holds" in done.stderr) == is_proved
        assert json.loads(done.stdout)["name_proved"] == is_proved
    assert not sigcast("group judge --key g/group.pub --identity other.pub ruling", status=1).stdout
    alter("ruling", -1)
    assert "trustee 3" in sigcast("group judge --key g/group.pub ruling", status=1).stderr


def test_nothing_is_overwritten_and_no_name_is_taken_twice():
    g.create("alice")
    g.sign("alice", ONE)
    g.sender(1)
    os.mkdir("elsewhere")
    sigcast("group join request --group g elsewhere/alice")
    for arguments, cause in [
        ("create g", "never overwrites"),
        ("create h --trustees 2 --threshold 3", "more than"),
        ("enroll g alice", "never overwritten"),
        ("enroll g g/alice", "is taken"),
        ("enroll elsewhere bob", "no registry.db"),
        ("join issue g elsewhere/alice.request", "another member is named alice"),
        ("join issue g elsewhere/alice.request g/registry.db", "overwritten"),
        ("sign --key alice.key plain.pcap g/registry.db", "overwritten"),
        ("sign --key alice.key plain.pcap g/openings.log", "overwritten"),
        ("verify --key g signed.pcap --report g/group.update", "overwritten"),
        ("verify --key g plain.pcap signed.pcap", "holds signed packets"),
        ("revoke g alcie", "no member is named"),
        (f"open g signed.pcap --frame 1 --ruling g/group.pub {g.TRUSTEES}", "overwritten"),
        (f"open g signed.pcap --frame 2 {g.TRUSTEES}", "has no frame 2"),
        (f"open g signed.pcap --frame 1-99999999999 {g.TRUSTEES}", "limit"),
        ("open g signed.pcap --frame 1 --trustee g/trustee-1.key g/trustee-1.key", "2 different"),
        ("open g signed.pcap --frame 1 --trustee alice.key", "not a group trustee's key"),
    ]:
        assert cause in refusal(f"group {arguments}")
    assert "sigcast group" in refusal("sign --key alice.key lines:- lines:-")


def test_one_case_opens_many_frames_and_every_opening_is_logged():
    g.create("alice", "bob")
    alice, bob = g.sign("alice", ONE * 2), g.sign("bob", ONE)
    g.write("signed.pcap", [alice[0], bob[0], alice[1]])
    done = sigcast(
        "group open g signed.pcap --frame 1,2-3 --trustee", share(1, "1-3"), share(2, "1-3")
    )
    assert (
        done.stdout == b"1\talice\n2\tbob\n3\talice\n"
        and "frames 1, 3 share a machine" in done.stderr
    )
    opened = [
        (each["case"], each["frame"], each["trustees"], each["member"])
        for each in log("g/openings.log")
    ]
    assert opened == [
        ("c-7", 1, [1, 2], "alice"),
        ("c-7", 2, [1, 2], "bob"),
        ("c-7", 3, [1, 2], "alice"),
    ]
    assert [each["packet"] for each in log("g/trustee-2.key.log")] == [
        each["packet"] for each in log("g/openings.log")
    ]
    os.remove("g/openings.log")
    os.mkdir("g/openings.log")
    assert g.sender(1, status=2) == ""


@pytest.mark.parametrize("fault", ["altered", "another case", "another packet"])
def test_a_bad_share_names_its_trustee(fault):
    g.create("alice")
    g.sign("alice", ONE)
    share(2, case="other" if fault == "another case" else "c-7")
    if fault == "altered":
        alter("2.share", 60)
    if fault == "another packet":
        g.sign("alice", ONE)
    opening = f"group open g signed.pcap --frame 1 --trustee {share(1)} 2.share"
    done = sigcast(opening, status=1)
    assert "trustee 2" in done.stderr and not done.stdout
    Path("empty").touch()
    done = sigcast(f"group open g signed.pcap --frame 1 --trustee 2.share empty 1.share {share(3)}")
    assert "trustee 2" in done.stderr and "empty" in done.stderr and done.stdout == b"alice\n"


def test_a_trustee_gives_no_share_for_what_does_not_verify():
    g.create("alice")
    g.write("signed.pcap", [c.flip(g.sign("alice", ONE)[0], 29)])
    sigcast(
        "group share --key g/trustee-1.key --group g --case x --frame 1 signed.pcap out", status=1
    )
    assert not os.path.exists("out")


@pytest.mark.parametrize("method", ["", "--public"])
def test_a_revoked_member_is_shut_out_while_its_old_packets_open(method):
    g.create("alice", "bob")
    shutil.copy("g/group.pub", "copy.pub")
    shutil.copy("g/group.update", "old.update")
    old = g.sign("alice", ONE)
    sigcast(f"group revoke g alice {method}")
    assert (
        "alice has been revoked"
        in sigcast("group update --key alice.key --key bob.key g", status=1).stderr
    )
    g.write("signed.pcap", old + g.sign("alice", ONE) + g.sign("bob", ONE))
    assert g.verify(key="copy.pub", status=1)["rejected"] == {"unknown_key": 1}
    for source in ["g/group.update", "old.update"]:
        sigcast(f"group update --key copy.pub --key bob.key {source}")
        refused = g.verify(key="copy.pub", status=1)["rejected"]
        assert refused == {"outside_validity": 2 if method else 1}
    assert g.sender("1-3") == "1\talice\n2\talice\n3\tbob"
    assert ("anyone" in sigcast("group verify --key g signed.pcap", status=1).stderr) == bool(
        method
    )
    assert "revoked since epoch 1" in sigcast("group revoke g alice").stderr
    assert os.stat("bob.key").st_mode & 0o777 == 0o600


def test_a_packet_that_is_captured_after_its_epoch_is_refused_whatever_its_date():
    g.create("alice")
    dated_back = g.sign("alice", ONE)
    sigcast("group revoke g alice")
    assert g.verify()["delivered"] == 1
    g.write("signed.pcap", dated_back, start=int(time.time()) + 3600)
    assert g.verify(status=1)["rejected"] == {"outside_validity": 1}


def test_an_epoch_that_anyone_can_sign_for_counts_only_on_request():
    g.create("alice", "bob")
    signed = g.sign("bob", ONE)
    sigcast("group revoke g alice --public")
    assert "--accept-forgeable" in sigcast("group verify --key g signed.pcap", status=1).stderr
    assert g.verify("--accept-forgeable signed.pcap")["delivered"] == 1
    assert g.sender(1) == "bob"
    g.write("signed.pcap", signed, start=int(time.time()) + 3600)
    assert g.verify("--accept-forgeable signed.pcap", status=1)["delivered"] == 0


def test_updates_are_polled_from_a_url_and_a_foreign_one_changes_nothing():
    g.create("alice", "bob")
    sigcast("group create other")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.getcwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        assert "404" in refusal(f"group update --key alice.key {url}/none")
        assert "it is of group" in refusal(f"group update --key alice.key {url}/other/group.update")
        alice, bob = (
            Running(f"group update {keys} --every 100ms {url}/g/group.update", "looking")
            for keys in ("--key bob.key --key alice.key", "--key bob.key")
        )
        sigcast("group revoke g bob --grace 1h")
        wait_until(lambda: "epoch 1" in alice.log)
        bob.wait(1)
        alice.stop()
        server.shutdown()
    g.write("signed.pcap", g.sign("alice", ONE) + g.sign("bob", ONE))
    assert g.verify()["delivered"] == 2
    g.sender(1, trustees=f"{g.TRUSTEES} --ruling ruling")
    assert "cannot be judged" in sigcast("group judge --key other ruling", status=1).stderr
    sigcast("group revoke g bob")
    g.sign("bob", ONE)
    assert g.verify(status=1)["rejected"] == {"outside_validity": 1}


def test_the_registry_survives_kills_and_races_during_joins():
    g.create()
    began, rng = time.monotonic(), random.Random(1)
    sigcast("group enroll g m0")
    duration, names = time.monotonic() - began, [f"m{n}" for n in range(25)]
    for pair in zip(names[1::2], names[2::2], strict=True):
        running = [subprocess.Popen([SIGCAST, "group", "enroll", "g", name]) for name in pair]
        time.sleep(rng.uniform(0, 2 * duration))
        for process in running:
            process.kill()
            process.wait()
    for name in names:
        if not os.path.exists(f"{name}.key"):
            sigcast(f"group enroll g {name}")
    g.write("signed.pcap", [g.sign(name, ONE)[0] for name in names])
    assert g.sender("1-25").split()[1::2] == names


def test_public_files_are_restored_and_a_registry_from_a_backup_is_noticed():
    g.create("alice", "bob")
    shutil.copytree("g", "backup")
    sigcast("group revoke g alice")
    published = Path("g/group.pub").read_text()
    shutil.copy("backup/group.pub", "g")
    sigcast("group revoke g alice")
    assert Path("g/group.pub").read_text() == published
    shutil.copy("backup/registry.db", "g")
    assert "from a backup" in refusal("group enroll g carol")
