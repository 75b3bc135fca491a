"""`sigcast group tunnel` between namespaces, under unmodified TCP programs."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import captures as c
import groups as g
from namespaces import Host, isolated
from program import ROOT, SIGCAST, need, sigcast, tool, wait_until
from reference import group
from reference import tunnel as wire
from tunnels import (
    PORT,
    Impostor,
    Middle,
    answers,
    behind_a_nat,
    connect,
    diverted,
    reaches,
    retied,
    settled,
    tap,
    through_a_middle,
    transfer,
    tunnel,
    udp_socket,
)

pytestmark = pytest.mark.load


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
    tunnel(client, "carol", 3, f"--peer 10.0.0.2:{PORT}")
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
    group.verify(g.read("evidence.pcap")[49], group.Group.from_pem(Path("g/group.pub").read_text()))


@isolated
def test_fragments_cross_and_a_tunnel_s_own_packets_do_not_come_back_in():
    hosts, middle, (_, far) = through_a_middle()
    for address in ("10.9.0.2", "fd09::2"):
        assert answers(hosts[0], address, length=1400) and answers(hosts[0], address, length=60_000)
    # The server is the router to a host beyond it, and may not cut an IPv6 packet itself.
    with hosts[1].entered():
        Path("/proc/sys/net/ipv6/conf/all/forwarding").write_text("1")
    for command in [
        "-n h3 address add fd77::3 dev lo",
        "-n h3 route add fd09::/64 via fd00::2 mtu 1280",
        "-n h2 route add fd77::/64 via fd00::3",
        "-n h1 route add fd77::/64 dev sigcast0",
    ]:
        tool(f"ip {command}")
    assert answers(hosts[0], "fd77::3", length=4000)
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
        "--device-mtu 9000 --path-mtu 576",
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
def test_a_forged_segment_is_never_delivered_and_resets_nothing(early):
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
    assert far.recv(10) == b"pay 10"
    transfer(near, far, 10)
    report = far_end.stop(status=1)
    assert report["rejected"] == {"bad_signature": 1} and report["sent"]["resets"] == 0
    assert report["duplicate"] > 0


@isolated
def test_a_segment_that_is_refused_after_its_early_ack_resets_both_ends():
    hosts, middle, (_, far_end) = through_a_middle("--early-ack --max-age 2s")
    near, far = connect(*hosts)
    for _ in range(2):
        transfer(near, far, 10)
        transfer(far, near, 10)
    middle.change = lambda each: [] if b"pay 10" in each else [each]
    near.sendall(b"pay 10")
    wait_until(lambda: any(b"pay 10" in each for each in middle.seen))
    time.sleep(3.1)
    middle.socket.sendto(next(each for each in middle.seen if b"pay 10" in each), middle.server)
    for end in (far, near):
        with pytest.raises(ConnectionResetError):
            end.recv(10)
    assert far_end.stop(status=1)["sent"]["resets"] == 1


@isolated
def test_a_flood_of_bad_signatures_leaves_memory_flat_and_the_peer_in_place():
    hosts, middle, (_, far) = through_a_middle()
    transfer(*connect(*hosts), 10)
    genuine, before = next(each for each in middle.seen if each[2] == wire.PACKET), far.memory()
    flooder = udp_socket(Host(4))

    def flood():
        for n in range(150_000):
            junk = genuine[:-33] + n.to_bytes(8) + genuine[-25:]
            with contextlib.suppress(OSError):
                flooder.sendto(
                    junk if n % 4 else junk[:3] + n.to_bytes(8) + junk[11:], middle.server
                )

    flooding = threading.Thread(target=flood)
    flooding.start()
    transfer(*connect(*hosts), 100_000)
    flooding.join()
    report = far.stop(status=1)
    assert set(report["rejected"]) == {"bad_signature"} and report["sessionless"] > 0
    # Junk costs no check of a group signature.
    assert report["signatures"] <= len(middle.seen) < report["rejected"]["bad_signature"]
    assert far.peak - before < 16 << 20


@isolated
def test_each_client_gets_its_own_packets_and_keeps_its_address_across_restarts():
    g.create("alice", "bob", "carol", "mallory")
    first, server, second, third = hosts = [Host(number) for number in (1, 2, 3, 4)]
    listen, peer = f"--listen 0.0.0.0:{PORT}", f"--peer 10.0.0.2:{PORT}"
    far, sender = tunnel(server, "bob", 2, listen), udp_socket(server)
    near, taps = tunnel(first, "alice", 1, peer), [tap(host) for host in hosts]
    reaches(udp_socket(first), "10.9.0.2", taps[1], b"from alice")
    tunnel(second, "carol", 3, peer)
    reaches(udp_socket(second), "10.9.0.2", taps[1], b"from carol")
    words = [b"%d" % number for number in range(50)]
    for word in words:
        sender.sendto(word, ("10.9.0.1", 5000))
    sender.sendto(b"for carol", ("10.9.0.3", 5000))
    assert taps[0].wait_for(50) == words and taps[2].wait_for(1) == [b"for carol"]

    # A rival asks for her address all the while that she, and then the server, is down.
    rival = tunnel(third, "mallory", 1, peer)
    wait_until(lambda: "10.9.0.1 is taken" in rival.log and "claims 10.9.0.1" in far.log)
    near.kill()
    near = tunnel(first, "alice", 1, peer)
    reaches(sender, "10.9.0.1", taps[0], b"after her restart")
    near.process.send_signal(signal.SIGSTOP)
    assert set(far.stop(status=1)["rejected"]) == {"address_taken"}
    far = tunnel(server, "bob", 2, listen)
    wait_until(lambda: "claims 10.9.0.1" in far.log)
    near.process.send_signal(signal.SIGCONT)
    reaches(sender, "10.9.0.1", taps[0], b"after the server's")
    assert taps[3].close() == [] and taps[2].close() == [b"for carol"]
    assert "connected" not in rival.log


@isolated
def test_a_client_serves_the_subnet_that_it_names_and_no_other():
    g.create("alice", "bob")
    client, server = Host(1), Host(2)
    far = tunnel(server, "bob", 2, f"--listen 0.0.0.0:{PORT}")
    near = tunnel(client, "alice", 1, f"--peer 10.0.0.2:{PORT} --subnet 192.168.7.0/24")
    for address in ("192.168.7.5", "192.168.8.5"):
        tool(f"ip -n h1 address add {address}/32 dev lo")
    tool("ip -n h2 route add 192.168.0.0/16 dev sigcast0")
    inside, outside = tap(client, "192.168.7.5"), tap(client, "192.168.8.5")
    sender, at_server = udp_socket(server), tap(server)
    reaches(sender, "192.168.7.5", inside, b"first")
    sender.sendto(b"astray", ("192.168.8.5", 5000))
    outside.socket.sendto(b"unclaimed", ("10.9.0.2", 5000))
    reaches(sender, "192.168.7.5", inside, b"second")
    reaches(inside.socket, "10.9.0.2", at_server, b"claimed")
    assert "from 192.168.8.5" in near.log and "--subnet" in near.log
    assert outside.close() == [] and set(at_server.close()) == {b"claimed"}

    tool("ip -n h1 address add 10.9.0.7/24 dev sigcast0")
    reaches(sender, "10.9.0.7", tap(client, "10.9.0.7"), b"added later")
    assert far.stop()["peers"] == 1


@isolated
def test_a_forwarder_draws_nothing_to_itself_and_a_nat_s_new_port_is_followed():
    g.create("alice", "bob")
    client, server, nat = Host(1), Host(2), Host(3)
    middle, forwarder = Middle(nat, server), tap(Host(4))

    def race(datagram):
        forwarder.socket.sendto(datagram, middle.server)
        return [datagram]

    middle.change = race
    far = tunnel(server, "bob", 2, f"--listen 10.0.0.2:{PORT}")
    tunnel(client, "alice", 1, f"--peer 10.0.0.3:{PORT}")
    at_client, at_server = tap(client), tap(server)
    reaches(at_client.socket, "10.9.0.2", at_server, b"up")
    reaches(at_server.socket, "10.9.0.1", at_client, b"secret")
    # Then the forwarder's copies are the only ones that arrive.
    middle.change = diverted(lambda datagram: forwarder.socket.sendto(datagram, middle.server))
    reaches(at_client.socket, "10.9.0.2", at_server, b"forwarded")
    reaches(at_server.socket, "10.9.0.1", at_client, b"secret again")
    assert not any(b"secret" in each for each in forwarder.received)

    # The client is silent when the NAT gives it another port, and shuts the first.
    moved = udp_socket(nat)
    moved.connect(middle.server)

    def relay_back():
        while True:
            middle.socket.sendto(moved.recv(2048), middle.client)

    threading.Thread(target=relay_back, daemon=True).start()
    middle.is_shut, middle.change = True, diverted(moved.send)
    reaches(at_server.socket, "10.9.0.1", at_client, b"moved")
    assert far.stop()["peers"] == 1 and "10.0.0.4" not in far.log


@isolated
def test_a_packet_counts_in_no_other_tunnel_and_in_no_later_run():
    hosts, middle, (near, far) = through_a_middle()
    at_client, at_server = tap(hosts[0]), tap(hosts[1])
    reaches(at_client.socket, "10.9.0.2", at_server, b"once")
    near.kill()
    far.stop()
    before, recorded = len(at_server.received), list(middle.seen)
    far = tunnel(hosts[1], "bob", 2, f"--listen 10.0.0.2:{PORT} --max-age 1h")
    for datagram in recorded:
        middle.socket.sendto(datagram, middle.server)

    # An outsider's own session is in order, but the member's packet was not signed for it.
    outsider = udp_socket(Host(4))
    outsider.settimeout(20)
    outsider.connect(middle.server)
    handshake = wire.Handshake()
    outsider.send(handshake.hello())
    session = handshake.session(outsider.recv(2048))
    stolen = wire.piece_of(next(each for each in recorded if b"once" in each))
    outsider.send(session.join(["10.9.0.9"], stolen))
    assert session.outcome(outsider.recv(2048)) == (wire.UNTRUSTED, b"")
    outsider.send(b"\xe3\0\x01name" + stolen)
    wait_until(lambda: "upgrade both ends" in far.log)
    report = far.stop(status=1)
    assert report["rejected"] == {"wrong_stream": 1, "malformed": 1}
    assert (report["delivered"], report["peers"], len(at_server.close())) == (0, 0, before)
    assert report["sent"]["signatures"] == 0


@pytest.mark.parametrize("reason", ["unsigned", "wrong_stream", "bad_signature"])
@isolated
def test_a_server_that_is_no_member_never_replaces_a_working_session(reason):
    proofs = {
        "unsigned": lambda session, own: b"",
        "wrong_stream": lambda session, own: own,
        "bad_signature": retied,
    }
    hosts, middle, (near, _) = through_a_middle()
    settled(hosts, near)
    impostor = Impostor(middle, proofs[reason])
    wait_until(lambda: impostor.joins > 1 or near.log.count("connected") > 1)
    assert near.log.count("connected") == 1 and answers(hosts[0], seconds=5)
    wait_until(lambda: "does not prove that it is a member" in near.log)

    middle.change = lambda each: [each]
    wait_until(lambda: near.log.count("connected") == 2)
    assert answers(hosts[0]) and set(near.stop(status=1)["rejected"]) == {reason}


@isolated
def test_a_server_that_has_proved_nothing_gets_no_early_ack_and_throttles_no_other():
    hosts, middle, (near_end, _) = through_a_middle(client_options="--early-ack")
    settled(hosts, near_end)
    near, far = connect(*hosts)
    for _ in range(2):
        transfer(near, far, 10)
        transfer(far, near, 10)
    impostor = Impostor(middle, retied)
    wait_until(lambda: impostor.joins)
    middle.is_shut = True
    far.sendall(b"pay 10")
    wait_until(lambda: any(b"pay 10" in each for each in middle.withheld))
    segment = wire.piece_of(next(each for each in middle.withheld if b"pay 10" in each))
    impostor.send(impostor.session.packet(segment.replace(b"pay 10", b"pay 99")))
    wait_until(lambda: "wrong_stream" in near_end.log)
    middle.is_shut = False
    assert near.recv(10) == b"pay 10"

    at_client, sender = tap(hosts[0]), udp_socket(hosts[1])
    words = [b"%d" % number for number in range(30)]
    for word in words:
        for _ in range(10):
            junk = bytes([0x45, 0, 0, 0, *os.urandom(2), 0, 0, 0, 253]) + bytes(10)
            junk += segment[-368 - 41 :]
            junk = junk[:2] + len(junk).to_bytes(2) + junk[4:]
            impostor.send(impostor.session.packet(retied(impostor.session, junk)))
        time.sleep(0.02)
        sender.sendto(word, ("10.9.0.1", 5000))
    assert at_client.wait_for(30) == words
    report = near_end.stop(status=1)
    assert report["sent"]["resets"] == 0 and report["rejected"]["throttled"] > 0


@isolated
def test_a_server_signs_nothing_for_a_copy_of_a_join_or_for_a_refusal():
    g.create("alice", "bob")
    client, server = Host(1), Host(2)
    middle = Middle(Host(3), server)
    middle.change = lambda each: [each] * (20 if each[2] == wire.JOIN else 1)
    far = tunnel(server, "bob", 2, f"--listen 10.0.0.2:{PORT}")
    rival = tunnel(client, "alice", 2, f"--peer 10.0.0.3:{PORT}")
    wait_until(lambda: "is taken" in rival.log)
    rival.kill()
    near = tunnel(client, "alice", 1, f"--peer 10.0.0.3:{PORT}")
    wait_until(lambda: "connected" in near.log)
    sent = far.stop(status=1)["sent"]
    joins = [each for each in middle.seen if each[2] == wire.JOIN]
    admissible = [each for each in joins if each[3:11] == joins[-1][3:11]]
    assert 1 <= sent["signatures"] <= len(admissible) + sent["packets"]


@isolated
def test_evidence_is_private_and_is_continued_past_a_torn_record_until_it_is_renamed():
    g.create("alice", "bob")
    client, server = Host(1), Host(2)
    listen, evidence = f"--listen 0.0.0.0:{PORT} --evidence seen.pcap", Path("seen.pcap")
    far = tunnel(server, "bob", 2, listen)
    tunnel(client, "alice", 1, f"--peer 10.0.0.2:{PORT}")
    sender, at_server = udp_socket(client), tap(server)
    reaches(sender, "10.9.0.2", at_server, b"first run")
    delivered = far.stop()["delivered"]
    assert evidence.stat().st_mode & 0o777 == 0o600
    first = evidence.read_bytes()
    evidence.write_bytes(first + c.records(evidence)[1][-1][:-100])

    far = tunnel(server, "bob", 2, listen)
    reaches(sender, "10.9.0.2", at_server, b"second run")
    older = evidence.rename("older.pcap")
    far.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in far.log)
    reaches(sender, "10.9.0.2", at_server, b"after the signal")
    delivered += far.stop()["delivered"]
    assert older.read_bytes().startswith(first)
    for path, words in [(older, {b"first run", b"second run"}), (evidence, {b"after the signal"})]:
        assert path.stat().st_mode & 0o777 == 0o600
        delivered -= g.verify(f"{path} {path.stem}-out.pcap")["delivered"]
        assert words <= {packet[28:] for packet in g.read(f"{path.stem}-out.pcap")}
    assert delivered == 0


@isolated
def test_a_peer_follows_a_new_epoch_and_a_revoked_one_receives_nothing():
    g.create("alice", "bob", "carol")
    first, server, second = Host(1), Host(2), Host(3)
    far = tunnel(server, "bob", 2, f"--listen 0.0.0.0:{PORT}")
    Path("copy.pub").write_bytes(Path("g/group.pub").read_bytes())
    revoked = tunnel(first, "alice", 1, f"--peer 10.0.0.2:{PORT} --group copy.pub")
    tunnel(second, "carol", 3, f"--peer 10.0.0.2:{PORT}")
    sender, at_alice, at_carol = udp_socket(server), tap(first), tap(second)
    reaches(sender, "10.9.0.1", at_alice, b"before")
    reaches(sender, "10.9.0.3", at_carol, b"before")
    sigcast("group revoke g alice")
    sigcast("group update --key bob.key --key carol.key g")
    wait_until(lambda: "refuses this key" in revoked.log)
    # With the group's new key, her tunnel would deliver whatever the server still sent.
    sigcast("group update --key copy.pub g")
    wait_until(lambda: "reloaded" in revoked.log)
    sender.sendto(b"after", ("10.9.0.1", 5000))
    reaches(sender, "10.9.0.3", at_carol, b"after")
    assert b"after" not in at_alice.close()
    assert far.stop(status=1)["peers"] == 1


@isolated
def test_without_the_privilege_it_says_what_it_needs():
    need("setpriv")
    g.create("alice")
    command = ["setpriv", "--bounding-set=-net_admin", SIGCAST, "group", "tunnel"]
    done = subprocess.run(
        [*command, "--key=alice.key", "--listen=0"], capture_output=True, timeout=20
    )
    assert done.returncode == 2 and b"needs CAP_NET_ADMIN" in done.stderr


@isolated
def test_a_file_that_is_no_evidence_is_set_aside():
    g.create("alice")
    Path("kept.pcap").write_text(json.dumps("evidence"))
    tunnel(Host(2), "alice", 2, f"--listen {PORT} --evidence kept.pcap").stop()
    assert json.loads(Path("kept.pcap.old").read_text()) == "evidence"


@isolated
def test_the_tunnel_s_benchmark_runs():
    need("iperf3", "ping")
    shown = tool(
        f"{sys.executable} {ROOT}/scripts/bench_tunnel.py {SIGCAST} --extent quick"
    ).decode()
    assert shown.count(": met") + shown.count(": MISSED") == 4
