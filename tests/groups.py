"""A group under test."""

import struct
from pathlib import Path

import captures as c
from program import read_report, sigcast

TRUSTEES = "--trustee g/trustee-1.key g/trustee-3.key"


def create(*members, options=""):
    sigcast(f"group create g {options}")
    for member in members:
        sigcast(f"group enroll g {member}")


def tcp(data=b"data", port=80):
    header = struct.pack(">HHIIBBHHH", 4000, port, 1, 2, 0x60, 0x18, 999, 0, 0)
    return header + b"\x02\x04\x05\xb4" + data


def packets():
    """Of six flows."""
    return [
        c.ipv4(c.udp(b"one"), "10.0.0.2"),
        c.ipv4(tcp(), "10.0.0.2", 6, options=b"\x07\x07\x04\x01\x02\x03\x04\x00"),
        c.ipv4(b"\x08\0\0\0\0\x07\0\x01ping", "10.0.0.2", 1),
        c.ipv6(c.udp(b"two"), "fd00::2"),
        c.ipv6(b"\x06\0\x3e\x01\x09\x1e\x01\x09" + tcp(), "fd00::2", 0),
        c.ipv4(b"", "10.0.0.2", 253),
    ]


def write(path, ip_packets, **options):
    Path(path).write_bytes(c.pcap([c.ethernet(packet) for packet in ip_packets], **options))


def read(path):
    return [record[16 + 14 :] for record in c.records(path)[1]]


def sign(member, ip_packets, out="signed.pcap", options="", **more):
    write("plain.pcap", ip_packets)
    sigcast(f"group sign --key {member}.key {options} plain.pcap {out}", **more)
    return read(out)


def verify(arguments="signed.pcap", key="g/group.pub", **more):
    sigcast(f"group verify --key {key} --report r.json {arguments}", **more)
    return read_report("r.json")


def sender(frames, capture="signed.pcap", trustees=TRUSTEES, **more):
    done = sigcast(f"group open g {capture} --frame {frames} {trustees}", **more)
    return done.stdout.decode().strip()
