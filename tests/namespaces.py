"""Test networks in namespaces of their own, with no route out. Multicast runs only in these."""

import contextlib
import ctypes
import functools
import os
import socket
import struct
import subprocess
import sys

import pytest

from program import ROOT, Tap, need, tool

# Needs no privilege, and all that it started ends with it.
UNSHARE = [
    "unshare",
    "--user",
    "--map-root-user",
    "--net",
    "--mount",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
]
CLONE_NEWNET = 0x40000000


def isolated(test):
    """Runs the test in a second pytest, inside new namespaces."""

    @functools.wraps(test)
    def wrapper(*arguments, **named):
        if os.getpid() == 1 and os.environ.get("SIGCAST_ISOLATED"):
            assert tool("ip route show default") == tool("ip -6 route show default") == b""
            tool("mount -t tmpfs tmpfs /run")
            tool("ip link set lo up")
            tool("ip link add name switch up type bridge mcast_snooping 0")
            return test(*arguments, **named)
        need("unshare", "ip", "nft")
        if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
            pytest.skip("this user may not make namespaces")
        name = os.environ["PYTEST_CURRENT_TEST"].rsplit(" ", 1)[0]
        inner = [
            sys.executable,
            "-m",
            "pytest",
            "-qp",
            "no:cacheprovider",
            f"--basetemp={os.getcwd()}/inner",
            name,
        ]
        environment = {**os.environ, "SIGCAST_ISOLATED": "1"}
        done = subprocess.run(
            [*UNSHARE, *inner],
            cwd=ROOT,
            env=environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        if done.returncode == 0 and "skipped" in done.stdout:
            pytest.skip(done.stdout)
        assert done.returncode == 0, done.stdout + done.stderr

    return wrapper


@contextlib.contextmanager
def in_network(path):
    setns = ctypes.CDLL(None).setns
    with open("/proc/thread-self/ns/net") as home, open(path) as own:
        assert setns(own.fileno(), CLONE_NEWNET) == 0
        try:
            yield
        finally:
            assert setns(home.fileno(), CLONE_NEWNET) == 0


class Host:
    """A namespace on the switch, as 10.0.0.N and fd00::N."""

    def __init__(self, number, plugged=True):
        self.name, self.address, self.address6 = f"h{number}", f"10.0.0.{number}", f"fd00::{number}"
        tool(f"ip netns add {self.name}")
        tool(f"ip -n {self.name} link set lo up")
        self.add_interface("eth0", self.address, self.address6)
        tool(f"ip -n {self.name} route add 224.0.0.0/4 dev eth0")
        if plugged:
            self.plug()

    def add_interface(self, name, address, address6):
        tool(f"ip link add {self.name}{name} up type veth peer {name} netns {self.name}")
        tool(f"ip -n {self.name} address add {address}/24 dev {name}")
        tool(f"ip -n {self.name} address add {address6}/64 dev {name} nodad")
        tool(f"ip -n {self.name} link set {name} up")

    def plug(self, interface="eth0"):
        tool(f"ip link set {self.name}{interface} master switch")

    def lose(self, percent):
        rule = f"meta l4proto udp iifname eth0 numgen random mod 100 < {percent} drop"
        rules = (
            f"table inet loss {{ chain in {{ type filter hook prerouting priority 0; {rule}; }}; }}"
        )
        with self.entered():
            tool("nft -f -", input=rules.encode())

    def entered(self):
        """Sockets and processes made inside belong to this host."""
        return in_network(f"/run/netns/{self.name}")

    def tap_group(self, group, port):
        def join(receiver):
            receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            request = struct.pack("4s4s", socket.inet_aton(group), socket.inet_aton(self.address))
            receiver.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)

        with self.entered():
            return Tap(group, port, join)
