"""Starts tunnels between namespaces, and the hosts that stand between their ends."""

import os
import random
import socket
import subprocess
import threading
import time
from pathlib import Path

import groups as g
from namespaces import Host
from program import Service, Tap, need, tool, wait_until
from reference import group
from reference import tunnel as wire
from reference.flow import sha

PORT = 7000


def tunnel(host, member, number, options):
    addresses = f"--address 10.9.0.{number}/24 --address fd09::{number}/64"
    arguments = f"group tunnel --key {member}.key --tokens 500 {addresses} {options}"
    with host.entered():
        return Service(arguments, env={**os.environ, "XDG_STATE_HOME": os.getcwd()})


def udp_socket(host):
    with host.entered():
        return socket.socket(socket.AF_INET, socket.SOCK_DGRAM)


def tap(host, address="0.0.0.0"):
    with host.entered():
        return Tap(address, 5000)


def reaches(sender, address, receiver, word):
    """Sends `word` until it arrives."""

    def has_arrived():
        sender.sendto(word, (address, 5000))
        time.sleep(0.02)
        return word in receiver.received

    wait_until(has_arrived)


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
        self.socket = udp_socket(host)
        self.socket.bind((host.address, PORT))
        self.server, self.seen, self.change = (server.address, PORT), [], lambda each: [each]
        self.answers, self.withheld, self.client, self.is_shut = [], [], None, False
        threading.Thread(target=self.relay, daemon=True).start()

    def relay(self):
        while True:
            datagram, sender = self.socket.recvfrom(2048)
            if sender != self.server:
                self.client = sender
                self.seen.append(datagram)
                for each in self.change(datagram):
                    self.socket.sendto(each, self.server)
            elif self.is_shut:
                self.withheld.append(datagram)
            else:
                self.answers.append(datagram)
                self.socket.sendto(datagram, self.client)


def diverted(send):
    """A change under which `send` gets each datagram, and the middle passes none on."""

    def change(datagram):
        send(datagram)
        return []

    return change


class Impostor:
    """Has no member's key. It takes a client's handshakes at the middle, and passes on the rest."""

    def __init__(self, middle, prove):
        self.middle, self.prove = middle, prove
        self.handshake, self.session, self.joins = wire.Handshake(), None, 0
        middle.change = self.take
        self.send(wire.unknown(middle.seen[-1]))

    def send(self, datagram):
        self.middle.socket.sendto(datagram, self.middle.client)

    def take(self, datagram):
        if datagram[2] == wire.HELLO:
            self.send(self.handshake.cookie(datagram))
        elif datagram[2] == wire.JOIN:
            self.session = self.handshake.accept(datagram)
            proof = self.prove(self.session, self.session.proof_of(datagram))
            self.send(self.session.answer(datagram, wire.ADMITTED, proof))
            self.joins += 1
        else:
            return [datagram]
        return []


def retied(session, proof):
    """A proof with the tie for what this end sends, which its signature does not cover."""
    flow = bytes([4, proof[9]]) + bytes(36)
    return proof[:-41] + sha(group.label("group-tie"), session.binding, flow)[:16] + proof[-25:]


def settled(hosts, near):
    """Waits until the client has claimed its link-local address, after which no join is due."""
    assert answers(hosts[0])
    time.sleep(1.5)
    assert near.log.count("connected") == 1


def through_a_middle(options="", client_options=""):
    need("ping")
    g.create("alice", "bob")
    hosts = Host(1), Host(2)
    middle = Middle(Host(3), hosts[1])
    far = tunnel(hosts[1], "bob", 2, f"--listen 10.0.0.2:{PORT} {options}")
    near = tunnel(hosts[0], "alice", 1, f"--peer 10.0.0.3:{PORT} {client_options}")
    return hosts, middle, (near, far)
