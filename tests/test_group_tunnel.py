"""`sigcast group tunnel` between namespaces, under unmodified TCP programs."""

import contextlib
import json
import random
import select
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import captures as c
import groups as g
from namespaces import Host, isolated
from program import ROOT, SIGCAST, Service, need, sigcast, tool, wait_until

pytestmark = pytest.mark.load

PORT = 7000


def tunnel(host, member, number, options):
    addresses = f"--address 10.9.0.{number}/24 --address fd09::{number}/64"
    with host.entered():
        return Service(f"group tunnel --key {member}.key --tokens 500 {addresses} {options}")


def answers(host, address="10.9.0.2", seconds=15, length=1280):
    """Whether a ping in an IP packet of that length comes back."""
    size = length - (48 if ":" in address else 28)
    command = f"ip netns exec {host.name} ping -s {size} -c 2 -i 0.1 -w {seconds} {address}"
    return subprocess.run(command.split(), capture_output=True).returncode == 0


def connect(client, server, address="10.9.0.2"):
    with server.entered():
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = socket.create_server((address, 0), family=family)
    with listener, client.entered():
        listener.settimeout(30)
        near = socket.create_connection(listener.getsockname()[:2], 30)
        far = listener.accept()[0]
    far.settimeout(30)
    return near, far


def transfer(near, far, size):
    data = random.Random(size).randbytes(size)
    threading.Thread(target=near.sendall, args=(data,), daemon=True).start()
    assert far.makefile("rb").read(size) == data


def behind_a_nat():
    """A client on a network of its own, a router that translates for it, and a server."""
    client, router, server = Host(1, plugged=False), Host(254), Host(2)
    for command in [
        "link set h1eth0 netns h254",
        "-n h254 address add 192.168.7.254/24 dev h1eth0",
        "-n h254 link set h1eth0 up",
        "-n h1 address flush dev eth0",
        "-n h1 address add 192.168.7.1/24 dev eth0",
        "-n h1 route add 10.0.0.0/24 via 192.168.7.254",
    ]:
        tool(f"ip {command}")
    chain = "type nat hook postrouting priority 100; oifname eth0 snat to 10.0.0.254"
    with router.entered():
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        tool("nft -f -", input=f"table ip nat {{ chain out {{ {chain}; }}; }}".encode())
    return client, router, server


class Middle:
    """A host between two tunnels, which may change what goes to the server."""

    def __init__(self, host, server):
        with host.entered():
            self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind((host.address, PORT))
        self.server, self.seen, self.change = (server.address, PORT), [], lambda each: [each]
        self.answers = []
        threading.Thread(target=self.relay, daemon=True).start()

    def relay(self):
        while True:
            datagram, sender = self.socket.recvfrom(2048)
            if sender != self.server:
                client = sender
                self.seen.append(datagram)
                for each in self.change(datagram):
                    self.socket.sendto(each, self.server)
            else:
                self.answers.append(datagram)
                self.socket.sendto(datagram, client)


def through_a_middle(options=""):
    need("ping")
    g.create("alice", "bob")
    hosts = Host(1), Host(2)
    middle = Middle(Host(3), hosts[1])
    far = tunnel(hosts[1], "bob", 2, f"--listen 10.0.0.2:{PORT} {options}")
    return hosts, middle, (tunnel(hosts[0], "alice", 1, f"--peer 10.0.0.3:{PORT}"), far)


@isolated
def test_ping_and_tcp_cross_a_lossy_nat_and_trustees_name_a_revoked_sender():
    need("ping")
    g.create("alice", "bob", "carol")
    client, router, server = behind_a_nat()
    router.lose(3)
    server.lose(3)
    far = tunnel(server, "bob", 2, f"--listen 0.0.0.0:{PORT} --evidence seen.pcap")
    near = tunnel(client, "alice", 1, f"--peer 10.0.0.2:{PORT}")
    assert answers(client) and answers(client, "fd09::2") and "the peer is 10.0.0.254" in far.log
    transfer(*connect(client, server), 500_000)

    sigcast("group revoke g alice")
    sigcast("group update --key bob.key --key carol.key g")
    wait_until(lambda: "epoch 1" in far.log)
    before = len(g.read("seen.pcap"))
    assert not answers(client, seconds=1) and len(g.read("seen.pcap")) == before
    near.stop(status=(0, 1))
    tunnel(client, "carol", 1, f"--peer 10.0.0.2:{PORT}")
    assert answers(client)
    report = far.stop(status=1)
    assert set(report["rejected"]) == {"outside_validity"} and report["incomplete"] > 0

    assert g.verify("seen.pcap")["delivered"] == report["delivered"] > 400
    frames = f"seen.pcap --frame {before},{report['delivered']}"
    for trustee in (1, 3):
        sigcast(f"group share --key g/trustee-{trustee}.key --group g --case x {frames} {trustee}")
    sigcast(f"group open g {frames} --trustee 1 3 --ruling ruling")
    assert sigcast("group judge --key g/group.pub ruling").stdout.split()[1::2] == [
        b"alice",
        b"carol",
    ]


@isolated
def test_a_middle_host_verifies_its_own_capture_with_only_the_group_s_key():
    hosts, middle, ends = through_a_middle()
    assert answers(hosts[0])
    transfer(*connect(*hosts), 100_000)
    ends[0].stop()
    wait_until(lambda: not select.select([middle.socket], [], [], 0.1)[0])
    c.write("wire.pcap", middle.seen)
    assert max(map(len, middle.seen)) <= 1472
    assert "--tunnel" in sigcast("group verify --key g wire.pcap", status=1).stderr
    report = g.verify("--tunnel wire.pcap out.pcap")
    assert report["delivered"] == ends[1].stop()["delivered"] > 80
    assert {packet[12:16] for packet in g.read("out.pcap") if packet[0] == 0x45} == {
        b"\x0a\x09\0\x01"
    }
    g.verify("--tunnel --as-evidence wire.pcap evidence.pcap")
    assert g.sender(50, "evidence.pcap") == "alice"


@isolated
def test_fragments_cross_and_a_tunnel_s_own_packets_do_not_come_back_in():
    hosts, middle, (_, far) = through_a_middle()
    for address in ("10.9.0.2", "fd09::2"):
        assert answers(hosts[0], address, length=1400) and answers(hosts[0], address, length=60_000)
    assert answers(hosts[0], length=100)
    middle.socket.sendto(middle.answers[-1], middle.server)
    wait_until(lambda: "reflected" in far.log)
    assert far.stop(status=1)["rejected"] == {"reflected": 1}


@isolated
def test_a_signed_packet_crosses_a_real_nat_only_in_the_nat_mode():
    g.create("alice")
    client, _, server = behind_a_nat()
    with server.entered():
        tap = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP)
    with client.entered():
        raw = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
    tap.settimeout(10)
    plain = c.ipv4(c.udp(b"hello"), "10.0.0.2").replace(b"\x0a\0\0\x01", b"\xc0\xa8\x07\x01", 1)
    for option, status in [("", 1), ("--nat", 0)]:
        raw.sendto(g.sign("alice", [plain], options=option)[0], ("10.0.0.2", 0))
        g.write("signed.pcap", [tap.recv(2000)])
        assert g.read("signed.pcap")[0][8:16:7] == bytes([63, 254])
        g.verify(status=status)


@pytest.mark.parametrize(
    "mode",
    [
        "--block 1 --workers 0",
        "--window 8",
        "--window adaptive --early-ack",
        "--mtu 9000 --path-mtu 576",
    ],
)
@isolated
def test_every_mode_carries_tcp_under_loss_and_keeps_evidence(mode):
    g.create("alice", "bob")
    client, server = Host(1), Host(2)
    server.lose(1)
    far = tunnel(server, "bob", 2, f"--listen [fd00::2]:{PORT} --evidence seen.pcap {mode}")
    tunnel(client, "alice", 1, f"--peer [fd00::2]:{PORT} {mode}")
    for address in ("10.9.0.2", "fd09::2"):
        transfer(*connect(client, server, address), 150_000)
    report = far.stop()
    assert (report["sent"]["early_acks"] > 0) == ("early" in mode)
    g.write("some.pcap", g.read("seen.pcap")[::7])
    assert g.verify("some.pcap")["delivered"] == len(g.read("some.pcap")) > 4


@pytest.mark.parametrize("early", ["", "--early-ack"])
@isolated
def test_a_forged_segment_is_never_delivered_and_after_an_early_ack_resets(early):
    hosts, middle, (_, far_end) = through_a_middle(early)
    near, far = connect(*hosts)
    for _ in range(2):
        transfer(near, far, 10)
        transfer(far, near, 10)

    def forge_once(datagram):
        if b"pay 10" in datagram:
            middle.change = lambda each: [each, each]
        return [datagram.replace(b"pay 10", b"pay 99")]

    middle.change = forge_once
    near.sendall(b"pay 10")
    if early:
        for end in (far, near):
            with pytest.raises(ConnectionResetError):
                end.recv(10)
    else:
        assert far.recv(10) == b"pay 10"
    report = far_end.stop(status=1)
    assert report["rejected"] == {"bad_signature": 1} and report["sent"]["resets"] == bool(early)
    assert early or report["duplicate"] > 0


@isolated
def test_a_flood_of_bad_signatures_leaves_memory_flat_and_the_peer_in_place():
    hosts, middle, (_, far) = through_a_middle()
    transfer(*connect(*hosts), 10)
    genuine, before = next(each for each in middle.seen if each[2] == 1), far.memory()
    with Host(4).entered():
        flooder = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)

    def flood():
        for n in range(150_000):
            junk = genuine[:-33] + n.to_bytes(8) + genuine[-25:]
            with contextlib.suppress(OSError):
                flooder.sendto(
                    junk if n % 4 else b"\xe3\0\x02" + n.to_bytes(4) + junk, middle.server
                )

    flooding = threading.Thread(target=flood)
    flooding.start()
    transfer(*connect(*hosts), 100_000)
    flooding.join()
    report = far.stop(status=1)
    assert report["rejected"]["throttled"] > 10 * report["rejected"]["bad_signature"]
    assert far.peak - before < 16 << 20


@isolated
def test_without_the_privilege_it_says_what_it_needs():
    need("setpriv")
    g.create("alice")
    command = ["setpriv", "--bounding-set=-net_admin", SIGCAST, "group", "tunnel"]
    done = subprocess.run(
        [*command, "--key=alice.key", "--listen=0"], capture_output=True, timeout=20
    )
    assert done.returncode == 2 and b"needs CAP_NET_ADMIN" in done.stderr
    Path("kept.pcap").write_text(json.dumps("evidence"))
    assert (
        "never overwritten"
        in sigcast("group tunnel --key alice.key --listen 0 --evidence kept.pcap", status=2).stderr
    )


@isolated
def test_the_tunnel_s_benchmark_runs():
    need("iperf3", "ping")
    shown = tool(
        f"{sys.executable} {ROOT}/scripts/bench_tunnel.py {SIGCAST} --extent quick"
    ).decode()
    assert shown.count(": met") + shown.count(": MISSED") == 4
