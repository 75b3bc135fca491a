"""Builds captures for tests, and reads them back without sigcast."""

import ipaddress
import struct
from pathlib import Path

import pytest

from program import ROOT, tool

SOURCE, GROUP = "10.0.0.1", "239.1.2.3"
EPOCH = 1_700_000_000


def shared(name=""):
    path = ROOT.parent / "shared/captures" / name
    if not path.exists():
        pytest.skip("the public captures are not in ../shared/captures")
    return path


def checksum(data):
    return 0xFFFF - int.from_bytes(data + b"\0" * (len(data) % 2), "big") % 0xFFFF


def udp(payload, port=40001):
    return struct.pack(">HHHH", 40000, port, 8 + len(payload), 0) + payload


def ipv4(data, to=GROUP, protocol=17, fragment=0, ident=1, options=b""):
    addresses = ipaddress.ip_address(SOURCE).packed + ipaddress.ip_address(to).packed
    first, length = 0x45 + len(options) // 4, 20 + len(options) + len(data)
    front = struct.pack(">BBHHHBB", first, 0, length, ident, fragment, 64, protocol)
    back = addresses + options
    return front + struct.pack(">H", checksum(front + back)) + back + data


def ipv6(data, to="ff15::1", protocol=17):
    addresses = ipaddress.ip_address("fd00::1").packed + ipaddress.ip_address(to).packed
    return struct.pack(">IHBB", 6 << 28, len(data), protocol, 64) + addresses + data


def udp_in_ipv6(payload, to="ff15::1", port=40001):
    """With the checksum that IPv6 demands."""
    packet = ipv6(udp(payload, port), to)
    total = checksum(packet[4:6] + b"\0\x11" + packet[8:])
    return packet[:46] + struct.pack(">H", total) + packet[48:]


def ether_type(packet):
    return b"\x08\x00" if packet[0] >> 4 == 4 else b"\x86\xdd"


def ethernet(packet, tags=b""):
    return b"\x02" * 6 + b"\x04" * 6 + tags + ether_type(packet) + packet


def frames_of(payloads, **options):
    return [ethernet(ipv4(udp(payload), **options)) for payload in payloads]


def pcap(frames, link=1, order="<", nanoseconds=False, snap=65535, gap_us=100, start=EPOCH):
    magic = 0xA1B23C4D if nanoseconds else 0xA1B2C3D4
    out = [struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, snap, link)]
    for number, frame in enumerate(frames):
        seconds, micros = divmod(number * gap_us, 10**6)
        fraction = micros * 1000 + 789 if nanoseconds else micros
        kept = frame[:snap]
        out += [struct.pack(order + "IIII", start + seconds, fraction, len(kept), len(frame)), kept]
    return b"".join(out)


def block(kind, body, order="<"):
    body += b"\0" * (-len(body) % 4)
    return (
        struct.pack(order + "II", kind, len(body) + 12)
        + body
        + struct.pack(order + "I", len(body) + 12)
    )


def option(code, value, order="<"):
    return struct.pack(order + "HH", code, len(value)) + value + b"\0" * (-len(value) % 4)


def section(order="<"):
    return block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1), order)


def interface(link=1, options=b"", order="<", snap=0):
    return block(1, struct.pack(order + "HHI", link, 0, snap) + options, order)


def enhanced(frame, ticks=EPOCH * 10**6, interface=0, options=b"", order="<"):
    header = struct.pack(
        order + "5I", interface, ticks >> 32, ticks & 0xFFFFFFFF, len(frame), len(frame)
    )
    return block(6, header + frame + b"\0" * (-len(frame) % 4) + options, order)


def write(path, payloads, **options):
    Path(path).write_bytes(pcap(frames_of(payloads), **options))


def records(path):
    """The header and the records of a little-endian pcap."""
    data, at, found = Path(path).read_bytes(), 24, []
    while at < len(data):
        end = at + 16 + struct.unpack_from("<I", data, at + 8)[0]
        found.append(data[at:end])
        at = end
    return data[:24], found


def datagrams(path):
    """The payloads of a pcap of plain Ethernet, IPv4 and UDP frames."""
    return [record[16 + 42 :] for record in records(path)[1]]


def rewrite(path, change):
    header, found = records(path)
    Path(path).write_bytes(header + b"".join(change(found)))


def flip(data, at=-1):
    changed = bytearray(data)
    changed[at] ^= 1
    return bytes(changed)


def tshark(path, fields, where="udp && !icmp && !icmpv6"):
    """Rows of fields. What UDP carries is not dissected, since signing changes it."""
    checks = "-o udp.check_checksum:TRUE -o ip.check_checksum:TRUE -o eth.check_fcs:TRUE"
    columns = " ".join(f"-e {field}" for field in fields.split())
    command = f"tshark -n -r - {checks} -d udp.port==0-65535,data -Y '{where}' -T fields {columns}"
    with open(path, "rb") as file:
        return [line.split("\t") for line in tool(command, stdin=file).decode().splitlines()]


ADDRESSES = "ip.src ip.dst ipv6.src ipv6.dst udp.srcport udp.dstport"
FLOW = f"frame.time_epoch {ADDRESSES} udp.length udp.payload"
FAULTY = (
    "_ws.malformed || udp.checksum.status != 1 || ip.checksum.status == 0 || eth.fcs.status == 0"
)
