"""The detached mode: untouched payloads, and manifests beside them."""

import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

import captures as c
from evolving import HostClock
from program import ANY, Service, Tap, payloads, refusal, send, sigcast, sign, tool, verify


def live_pair(sign_options="", verify_options="", **options):
    player = Tap()
    verifier = Service(
        f"verify --key k.pub {verify_options} --detached {ANY} {ANY} {player.url}", **options
    )
    verifier.wait_for_ports(2)
    payload_port, manifest_port = verifier.ports
    route = f"--detached udp://127.0.0.1:{manifest_port} udp://127.0.0.1:0 udp://127.0.0.1:{payload_port}"
    return Service(f"sign --key k.key {sign_options} {route}"), verifier, player


def test_a_live_flow_with_full_payloads_repeats_and_junk():
    sent = [payload for distinct in payloads(300, 1472) for payload in (distinct, b"heartbeat")]
    signer, verifier, player = live_pair()
    send([b"junk"], verifier.port)
    send(sent, signer.port)
    assert player.wait_for(600) == sent
    send([sent[0]], verifier.port)
    assert signer.stop()["manifests"] < 10
    report = verifier.stop(status=1)
    assert (report["delivered"], report["duplicate"], report["rejected"]) == (
        600,
        1,
        {"unverifiable": 1},
    )


def test_payloads_pass_at_once_while_their_manifest_waits():
    old_receiver, manifests = Tap(), Tap()
    signer = Service(
        f"sign --key k.key --delay 1h --detached {manifests.url} {ANY} {old_receiver.url}"
    )
    send([b"first"], signer.port)
    shards = len(manifests.wait_for(5))
    send(payloads(10, 1472), signer.port)
    assert old_receiver.wait_for(11)[1:] == payloads(10, 1472)
    assert len(manifests.received) == shards
    signer.stop()
    assert len(manifests.close()) > shards


def test_a_payload_is_given_up_when_its_hold_runs_out():
    signer, verifier, player = live_pair(verify_options="--hold 100ms")
    send([b"early"], verifier.port)
    time.sleep(0.5)
    assert "refused as unverifiable" in verifier.log
    send([b"early"], signer.port)
    assert player.wait_for(1) == [b"early"]


def test_monitoring_passes_all_on_in_order_and_once():
    signer, verifier, player = live_pair(verify_options="--monitor")
    send([b"junk"], verifier.port)
    send([b"one", b"two"], signer.port)
    signer.stop()
    report = verifier.stop(status=1)
    assert (player.close(), report["delivered"]) == ([b"junk", b"one", b"two"], 2)


@pytest.mark.parametrize("at", [11, 12, 23, -1], ids=["time", "salt", "its end", "content"])
def test_an_altered_shard_is_rejected_though_its_manifest_is_restored(at):
    c.write("in.pcap", payloads(250, 100))
    sign("in.pcap out.pcap --detached m.pcap")
    c.rewrite("m.pcap", lambda found: [found[0], c.flip(found[1], at + 58 * (at > 0)), *found[2:]])
    report = verify("out.pcap --detached m.pcap", status=1)
    assert (report["delivered"], sum(report["rejected"].values())) == (250, 1)


def test_two_captures_and_one_that_holds_both():
    sent = payloads(3000, 1316)
    c.write("in.pcap", sent)
    assert sign("in.pcap out.pcap --detached m.pcap")["manifests"] == 12
    assert c.datagrams("out.pcap") == sent
    assert Path("m.pcap").stat().st_size < 0.06 * 3000 * 1316
    assert c.tshark("m.pcap", "frame.number", f"{c.FAULTY} || ip.len > 1500") == []
    tool("mergecap -F pcap -w both.pcap out.pcap m.pcap")
    for source in (
        "out.pcap --detached m.pcap",
        "in.pcap --detached m.pcap",
        "both.pcap --detached both.pcap",
        "both.pcap",
    ):
        report = verify(f"{source} verified.pcap")
        assert (report["received"], report["end_seen"]) == (3000, True)
        assert c.records("verified.pcap") == c.records("out.pcap")
    assert "--detached" in sigcast("verify --key k.pub out.pcap", status=1).stderr


def test_every_public_capture():
    for path in c.shared().glob("*.pcap*"):
        count = sign(f"{path} out --detached m.pcap")["delivered"]
        assert verify(f"{path} --detached m.pcap")["delivered"] == count
        assert verify("out --detached m.pcap")["delivered"] == count


def test_payloads_that_wait_across_sections_keep_their_own_interfaces():
    sent = payloads(2, 100)
    first = (
        c.section(">")
        + c.interface(link=101, order=">")
        + c.enhanced(c.ipv4(c.udp(sent[0])), order=">")
    )
    second = (
        c.section() + c.interface() + c.interface() + c.enhanced(c.frames_of(sent)[1], interface=1)
    )
    Path("in").write_bytes(first + second)
    sign("in out --detached m.pcapng")
    Path("both").write_bytes(first + second + Path("m.pcapng").read_bytes())
    verify("both verified")
    assert c.tshark("verified", c.FLOW) == c.tshark("in", c.FLOW)


@pytest.mark.parametrize(("redundancy", "loss"), [("", 0.1), ("--redundancy 40%", 0.4)])
def test_losing_datagrams_of_both_streams(redundancy, loss):
    rng = random.Random(1)
    c.write("in.pcap", payloads(30_000, 40))
    sign(f"in.pcap out.pcap --detached m.pcap {redundancy}")
    for name in ("out.pcap", "m.pcap"):
        c.rewrite(name, lambda records: [record for record in records if rng.random() > loss])
    report = verify("out.pcap --detached m.pcap")
    assert report["delivered"] == len(c.datagrams("out.pcap"))
    assert 0 <= 30_000 - report["delivered"] - report["lost"] < 20


def test_a_long_file_and_an_extract_from_its_middle():
    c.write("in.pcap", payloads(300_000, 4))
    sign("in.pcap out.pcap --detached m.pcap")
    assert verify("out.pcap --detached m.pcap")["delivered"] == 300_000
    tool("editcap -r out.pcap extract.pcap 200001-260000")
    report = verify("extract.pcap --detached m.pcap")
    assert (report["delivered"], report["end_seen"]) == (60_000, False)


def test_a_log_and_a_video_file_stay_as_they_are():
    Path("log").write_bytes(b"one\ntwo\ntwo\n")
    sign("lines:log lines:copy --detached lines:log.sig")
    assert Path("copy").read_bytes() == Path("log").read_bytes()
    Path("copy").write_bytes(b"one\nTWO\ntwo\n")
    assert verify("lines:copy lines:out --detached lines:log.sig", status=1)["rejected"] == {
        "unverifiable": 1
    }
    assert Path("out").read_bytes() == b"one\ntwo\n"
    sign("raw:log?size=5 raw:/dev/null --detached m.pcap")
    assert verify("raw:log?size=5 --detached m.pcap")["delivered"] == 3


def test_another_key_or_stream_verifies_nothing():
    c.write("in.pcap", payloads(5, 50))
    sigcast("keygen other")
    sigcast("sign --key other.key in.pcap out.pcap --detached foreign.pcap")
    sign("in.pcap out.pcap --detached named.pcap --stream news")
    for manifests in ("foreign.pcap", "named.pcap"):
        report = verify(f"in.pcap --detached {manifests}", status=1)
        assert (report["delivered"], report["rejected"]["unverifiable"]) == (0, 5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sign --key k.key in.pcap out --detached out", "both payloads and manifests"),
        ("sign --key k.key in.pcap out --detached in.pcap", "also an input"),
        ("sign --key k.key in.pcap out --detached m --redundancy 2", "from 0 to 50%"),
        ("sign --key k.key in.pcap out --redundancy 10%", "--detached"),
        ("verify --key k.pub in.pcap out --detached missing", "cannot read missing"),
        ("verify --key k.pub udp://127.0.0.1:0 --detached in.pcap", "from the network too"),
    ],
)
def test_mistakes_are_named(arguments, cause):
    c.write("in.pcap", [b"x"])
    assert cause in refusal(arguments)
    assert not Path("out").exists()


def test_a_skewed_clock_or_early_copies_do_not_run_the_manifests_ahead():
    c.write("in.pcap", payloads(250_000, 4))
    sign("in.pcap out.pcap --detached m.pcap")
    tool("editcap -F pcap -t -30 m.pcap skewed.pcap")
    c.rewrite(
        "out.pcap",
        lambda r: [r[n + 30_000] if n % 3000 == 1 and n < 30_000 else r[n] for n in range(len(r))],
    )
    report = verify("out.pcap --detached skewed.pcap")
    assert (report["delivered"], report["duplicate"]) == (249_990, 10)


def test_a_payload_that_looks_like_a_shard_is_a_payload():
    c.write("in.pcap", [b"x"])
    sign("in.pcap out.pcap --detached m.pcap")
    c.write("in.pcap", c.datagrams("m.pcap"))
    assert verify("in.pcap --detached m.pcap", status=1)["rejected"] == {"unverifiable": 5}
    sign("in.pcap out.pcap --detached m.pcap")
    assert verify("in.pcap --detached m.pcap")["delivered"] == 5


def test_manifests_from_a_slow_pipe_are_waited_for():
    c.write("in.pcap", payloads(60_000, 4))
    sign("in.pcap out.pcap --detached m.pcap")
    with subprocess.Popen("sleep 0.5; cat m.pcap", shell=True, stdout=subprocess.PIPE) as slow:
        assert verify("out.pcap --detached -", stdin=slow.stdout)["delivered"] == 60_000


def test_digests_are_never_truncated():
    c.write("in.pcap", payloads(100, 50))
    sign("in.pcap out --detached whole.pcap")
    narrow = sigcast("sign --key k.key in.pcap out --detached narrow.pcap --node-bytes 16")
    assert "no effect" in narrow.stderr
    assert Path("narrow.pcap").stat().st_size == Path("whole.pcap").stat().st_size


@pytest.mark.parametrize("block", [1, 2, 4])
def test_a_repeat_does_not_take_the_place_of_its_lost_twin(block):
    c.write("in.pcap", [b"hello", b"OPEN", b"CLOSED", b"OPEN"])
    sign(f"in.pcap out.pcap --detached m.pcap --block {block}")
    c.rewrite("out.pcap", lambda records: records[:1] + records[2:])
    assert verify("out.pcap lines:got --detached m.pcap")["lost"] == 1
    assert Path("got").read_text().split() == ["hello", "CLOSED", "OPEN"]


@pytest.mark.parametrize("mishap", ["pause", "step"])
def test_a_pause_or_a_step_of_the_clock_costs_no_payload(mishap):
    host, sent = HostClock(), payloads(200, 100)
    signer, verifier, player = live_pair("--delay 500ms", env=host.env)
    send(sent, signer.port)
    time.sleep(0.1)
    if mishap == "pause":
        verifier.process.send_signal(signal.SIGSTOP)
        time.sleep(3)
        verifier.process.send_signal(signal.SIGCONT)
    else:
        host.step(5)
    assert player.wait_for(200) == sent
    assert verifier.stop()["rejected"] == {}


def test_what_waits_at_a_stop_is_counted_and_is_no_rejection():
    signer, verifier, player = live_pair("--delay 1h")
    send(payloads(11, 100)[:1], signer.port)
    player.wait_for(1)
    send(payloads(11, 100)[1:], signer.port)
    time.sleep(0.2)
    report = verifier.stop()
    assert (report["delivered"], report["waiting"], report["rejected"]) == (1, 10, {})


def test_manifests_alone_do_not_verify_as_whole():
    sign("lines:- lines:log --detached lines:sig", input=b"one\ntwo\n")
    Path("log").write_text("")
    sigcast("verify --key k.pub lines:log --detached lines:sig", status=2)
