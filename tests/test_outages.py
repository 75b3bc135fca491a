"""Nothing outside a flow stops it: interfaces, dead hosts, stuck readers and full disks."""

import contextlib
import itertools
import json
import os
import resource
import shlex
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

import captures as c
from namespaces import Host, isolated
from program import (
    ANY,
    SIGCAST,
    Service,
    Tap,
    payloads,
    read_report,
    refusal,
    send,
    sigcast,
    sign,
    tool,
    verify,
    wait_until,
)
from scripts.soak.outages import FullPipe

pytestmark = pytest.mark.load

METRICS = "--metrics 127.0.0.1:0"
NUMBERS = itertools.count()


def carries(port, player):
    """Waits until something new that is sent to `port` reaches the player."""
    word = b"word %d" % next(NUMBERS)

    def has_arrived():
        send([word], port)
        time.sleep(0.02)
        return any(word in datagram for datagram in player.received)

    wait_until(has_arrived)


@pytest.mark.parametrize("group", ["239.1.0.1", "[ff15::1]"])
@pytest.mark.parametrize("choice", ["", "?iface=eth0"])
@isolated
def test_an_interface_that_is_deleted_and_made_again(group, choice):
    studio, viewer, url = Host(1), Host(2), f"udp://{group}:5000{choice}"
    with viewer.entered():
        player = Tap()
        verifier = Service(f"verify --key k.pub {METRICS} {url} {player.url}")
    with studio.entered():
        signer = Service(f"sign --key k.key {METRICS} {ANY} {url}")
        carries(signer.port, player)

    for host, service, gauge in [(viewer, verifier, "inputs"), (studio, signer, "outputs")]:

        def is_down(host=host, service=service, gauge=gauge):
            with studio.entered():
                send([b"meanwhile"], signer.port)
            with host.entered():
                return service.scrape()[f"sigcast_{gauge}_down"]

        tool(f"ip -n {host.name} link delete eth0")
        wait_until(is_down)
        assert f"cannot {'receive from' if host is viewer else 'send to'}" in service.log
        host.add_interface("eth0", host.address, host.address6)
        tool(f"ip -n {host.name} route add 224.0.0.0/4 dev eth0")
        host.plug()
        with studio.entered():
            carries(signer.port, player)
        wait_until(lambda: not is_down())
        wait_until(lambda service=service: "works again" in service.log)
    assert signer.stop()["unsent"] > 0 and not verifier.stop()["rejected"]


@isolated
def test_a_pulled_cable_is_named_and_the_gauge_follows_each_time():
    with Host(1).entered():
        tool("ip link add red up type veth peer far")
        tool("ip address add 10.1.0.1/24 dev red")
        signer = Service(f"sign --key k.key {METRICS} {ANY} udp://239.1.0.1:5000?iface=red")

        def gauge():
            send([b"meanwhile"], signer.port)
            return signer.scrape()["sigcast_outputs_down"]

        # The messages are damped, by half a minute after so many relapses.
        for _ in range(6):
            tool("ip link set far down")
            wait_until(gauge)
            tool("ip link set far up")
            wait_until(lambda: not gauge(), seconds=6)
    assert signer.stop()["unsent"] >= 6 and "interface red has no carrier" in signer.log


@isolated
def test_a_flow_starts_on_one_line_and_takes_up_the_other_when_it_comes():
    lines = [f"udp://239.1.0.{n}:5000?iface={name}" for n, name in enumerate(["eth0", "blue"])]
    stream = '[[stream]]\nname = "s"\nfrom = {}\nto = {}\n'
    with Host(1).entered():
        player = Tap()
        for name, head, ends in [
            ("s", '[sign]\nkey = "k.key"\n', (ANY, lines)),
            ("v", '[[verify.key]]\nfile = "k.pub"\n', (lines, player.url)),
        ]:
            Path(f"{name}.toml").write_text(head + stream.format(*map(json.dumps, ends)))
        signer, verifier = (Service(f"run {METRICS} {name}.toml") for name in "sv")
        carries(signer.port, player)
        for service, side in [(signer, "outputs"), (verifier, "inputs")]:
            wait_until(lambda it=service: "there is no interface blue" in it.log)
            wait_until(lambda it=service, side=side: it.scrape()[f"sigcast_{side}_down"] == 1)

        tool("ip link add blue up type veth peer far")
        tool("ip link set far up")
        tool("ip address add 10.2.0.1/24 dev blue")
        tool("ip link delete eth0")
        carries(signer.port, player)
        assert "no interface" in refusal(f"sign --key k.key {ANY} {lines[0]}")
        assert "no interface" in refusal(f"verify --key k.pub {lines[0]}")


@pytest.mark.parametrize("archive", ["lines:disk/out", "disk/out.pcap"])
@isolated
def test_a_torn_archive_on_a_full_disk_stops_no_start(archive):
    Path("disk").mkdir()
    tool("mount -t tmpfs -o size=64k none disk")
    wire = Tap()
    for _ in range(2):
        signer = Service(f"sign --key k.key --stream s {ANY} {wire.url} {archive}")
        send(payloads(100, 1000), signer.port)
        carries(signer.port, wire)
        signer.stop(status=2)
    assert "no room to mend its end" in signer.log
    assert sorted(path.suffix == ".old" for path in Path("disk").iterdir()) == [False, True]


def test_a_named_pipe_that_is_made_again_is_written():
    os.mkfifo("pipe")
    wire = Tap()
    signer = Service(f"sign --key k.key --stream s {ANY} {wire.url} lines:pipe")
    os.remove("pipe")
    os.mkfifo("pipe")
    carries(signer.port, wire)
    assert tool("head -1 pipe")


def test_a_slow_reader_keeps_its_pipe_when_that_is_made_again():
    os.mkfifo("pipe")
    Path("in").write_text("a line\n" * 10_000)
    signer = Service("sign --key k.key lines:in lines:pipe", ready="")
    with open("pipe") as reader:
        os.remove("pipe")
        os.mkfifo("pipe")
        time.sleep(1.5)
        assert len(reader.readlines()) == 10_000
    signer.wait()


@isolated
def test_a_dead_host_holds_up_no_other_output():
    sent = payloads(4000, 1200)
    with Host(1).entered():
        wire = Tap()
        signer = Service(
            f"sign --key k.key --stream s {METRICS} {ANY} udp://10.0.0.9:5000 {wire.url}"
        )
        send(sent, signer.port)
        assert [packet[-1200:] for packet in wire.wait_for(len(sent))] == sent
        wait_until(lambda: signer.scrape()["sigcast_outputs_down"] == 1)
        assert signer.scrape()['sigcast_output_unsent_total{output="udp://10.0.0.9:5000"}'] > 0
    report = signer.stop()
    assert report["unsent"] > 3000 and not report["kernel_drops"]
    assert "unsent" in report["lower_bounds"] and "cannot send to udp://10.0.0.9" in signer.log


@isolated
def test_a_dead_host_is_noticed_after_one_datagram():
    with Host(1).entered():
        signer = Service(f"sign --key k.key {METRICS} {ANY} udp://10.0.0.9:5000")
        send([b"one"], signer.port)
        wait_until(lambda: signer.scrape()["sigcast_unsent_total"] == 1)


@isolated
def test_what_a_full_queue_drops_is_unsent():
    studio, viewer = Host(1), Host(2)
    with viewer.entered():
        wire = Tap(viewer.address)
    with studio.entered():
        tool("tc qdisc add dev eth0 root tbf rate 1mbit burst 5k limit 10k")
        signer = Service(f"sign --key k.key {ANY} {wire.url}?gso=0")
        send(payloads(2000, 1200), signer.port)
        report = signer.stop()
    assert report["unsent"] > 1000
    assert report["unsent"] + len(wire.close()) == report["packets"] + report["marks"]


@pytest.mark.parametrize("offload", [0, 1])
def test_drops_are_exact_or_called_a_lower_bound(offload):
    c.write("in.pcap", payloads(5000, 1000))
    verifier = Service(f"verify --key k.pub {ANY}?buffer_size=100k&gso={offload}")
    verifier.process.send_signal(signal.SIGSTOP)
    sign(f"in.pcap {verifier.url}")
    verifier.process.send_signal(signal.SIGCONT)
    report = verifier.stop()
    is_exact = report["received"] + report["marks"] + report["kernel_drops"] >= 5000
    assert report["kernel_drops"] > 0 and (is_exact or offload)
    assert ("kernel_drops" in report["lower_bounds"]) == ("at least" in verifier.log) == offload


def test_a_full_standard_error_stops_neither_the_flow_nor_a_signal():
    log, player, said = FullPipe(Path("log")), Tap(), []
    arguments = f"verify --key k.pub --report r.json {ANY} {player.url}"
    with open("log", "wb") as pipe:
        verifier = subprocess.Popen([SIGCAST, *shlex.split(arguments)], stderr=pipe)
    Service.running.append(verifier)
    wait_until(lambda: said.append(log.read()) or "listening on" in "".join(said))
    url = "".join(said).split("listening on ")[1].split()[0]
    log.fill()
    send([b"junk"], int(url.rpartition(":")[2]))
    carries(Service(f"sign --key k.key {ANY} {url}").port, player)
    verifier.terminate()
    assert verifier.wait(20) == 1 and read_report("r.json")["rejected"] == {"unsigned": 1}


def test_a_full_standard_output_leaves_the_metrics_current_and_is_waited_for():
    pipe, sent = FullPipe(Path("out")), [b"%d" % number for number in range(500)]
    pipe.fill()
    with open("out", "wb") as out:
        verifier = Service(f"verify --key k.pub {METRICS} {ANY} lines:-", stdout=out)
    send(sent, Service(f"sign --key k.key {ANY} {verifier.url}").port)
    wait_until(lambda: verifier.scrape()["sigcast_delivered_total"] == len(sent))
    wait_until(lambda: verifier.scrape()["sigcast_outputs_down"] == 1)
    taken = []
    wait_until(lambda: taken.append(pipe.read()) or "".join(taken).encode().split() == sent)
    wait_until(lambda: "works again" in verifier.log)
    assert verifier.stop()["unsent"] == 0


def test_each_reader_of_a_named_pipe_gets_a_whole_capture():
    os.mkfifo("pipe")
    wire = Tap()
    signer = Service(f"sign --key k.key --stream s {ANY} pipe {wire.url}")
    for name in ("first", "second"):
        carries(signer.port, wire)
        with open(name, "wb") as file:
            reader = subprocess.Popen(["cat", "pipe"], stdout=file)
        Service.running.append(reader)
        wait_until(lambda name=name: carries(signer.port, wire) or Path(name).stat().st_size > 24)
        reader.kill()
        reader.wait()
        assert verify(f"--stream s {name}")["delivered"] > 0
    wait_until(lambda: carries(signer.port, wire) or "its reader has gone" in signer.log)
    signer.stop((0, 2))


@isolated
def test_a_full_disk_stops_no_other_output_and_its_file_goes_on():
    os.mkdir("disk")
    tool("mount -t tmpfs -o size=1m tmpfs disk")
    wire, sent = Tap(), payloads(300, 1000)
    signer = Service(f"sign --key k.key --stream s {ANY} disk/out.pcap {wire.url}")
    with contextlib.suppress(OSError):
        Path("disk/ballast").write_bytes(bytes(2 << 20))
    send(sent, signer.port)
    wire.wait_for(len(sent))
    wait_until(lambda: "No space left" in signer.log)
    os.remove("disk/ballast")
    wait_until(lambda: "works again" in signer.log)
    assert signer.stop()["unsent"] == 0
    kept = sigcast("verify --key k.pub --stream s --whole disk/out.pcap raw:-").stdout
    assert kept == b"".join(sent)


@isolated
def test_two_lines_of_one_group_have_distinct_labels():
    host, lines = Host(1), [f"udp://239.1.0.1:5000?iface={name}" for name in ("eth0", "blue")]
    host.add_interface("blue", "10.1.0.1", "fd01::1")
    stream = f'[[stream]]\nname = "s"\nfrom = {json.dumps(lines)}\n'
    Path("v.toml").write_text(f'[[verify.key]]\nfile = "k.pub"\n{stream}')
    with host.entered():
        metrics = Service(f"run {METRICS} v.toml").scrape()
    for line in lines:
        assert f'sigcast_input_received_total{{stream="s",input="{line}"}}' in metrics


@isolated
def test_too_many_sources_name_the_kernel_s_limit():
    sources = [f"10.0.0.{number}" for number in range(2, 13)]
    with Host(1).entered():
        url = "udp://239.1.0.1:5000?sources="
        assert "igmp_max_msf=11" in refusal(f"verify --key k.pub {url}{','.join(sources)}")
        Service(f"verify --key k.pub {url.replace('udp', 'igmp')}{','.join(sources[:2] * 6)}")


def test_an_ignored_hangup_stays_ignored_where_nothing_reloads():
    wire = Tap()
    signer = Service(
        f"sign --key k.key {ANY} {wire.url}",
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
    )
    signer.process.send_signal(signal.SIGHUP)
    carries(signer.port, wire)
    signer.stop()


def limited(kind, most):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (most, most))}


def test_a_limit_of_the_process_is_named_with_its_cure():
    stream = '[[stream]]\nname = "s{0}"\nfrom = "udp://127.0.1.{0}:0"\n'
    streams = "".join(map(stream.format, range(1, 100)))
    Path("v.toml").write_text(f'[[verify.key]]\nfile = "k.pub"\n{streams}')
    assert "ulimit -n" in refusal("run v.toml", **limited(resource.RLIMIT_NOFILE, 50))
    c.write("in.pcap", payloads(10, 10))
    cap = limited(resource.RLIMIT_AS, 400 << 20)
    assert "ulimit -v" in refusal("sign --key k.key --threads 256 in.pcap out.pcap", **cap)


def test_a_unicast_input_binds_its_local_port():
    with socket.socket(type=socket.SOCK_DGRAM) as taken, socket.socket(type=taken.type) as free:
        ports = [each.bind(("127.0.0.1", 0)) or each.getsockname()[1] for each in (taken, free)]
        free.close()
        url = "udp://127.0.0.1:{}?localport={}&buffer_size=1M".format(*ports)
        signer = Service(f"sign --key k.key {url} {Tap().url}?ttl=1")
    assert signer.port == ports[1]
    wait_until(lambda: "where ffmpeg ignores it" in signer.log)
