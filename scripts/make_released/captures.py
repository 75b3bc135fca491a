"""Writes and reads the captures that are signed."""

import ipaddress
import struct
from collections.abc import Iterator
from pathlib import Path

from .program import START


def checksum(data: bytes) -> bytes:
    return (0xFFFF - int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF).to_bytes(2)


def ip_packet(source: str, destination: str, protocol: int, segment: bytes) -> bytes:
    """`segment` is UDP or TCP, with zeros for its checksum."""
    addresses = ipaddress.ip_address(source).packed + ipaddress.ip_address(destination).packed
    at = 6 if protocol == 17 else 16
    summed = addresses + struct.pack(">HH", protocol, len(segment)) + segment
    segment = segment[:at] + checksum(summed) + segment[at + 2 :]
    if ":" in source:
        return struct.pack(">IHBB", 6 << 28, len(segment), protocol, 64) + addresses + segment
    front = struct.pack(">BBHHHBB", 0x45, 0, 20 + len(segment), 1, 0, 64, protocol)
    return front + checksum(front + addresses) + addresses + segment


def udp(payload: bytes, source: str = "192.0.2.1", destination: str = "239.1.2.3") -> bytes:
    header = struct.pack(">HHHH", 4000, 5000, 8 + len(payload), 0)
    return ip_packet(source, destination, 17, header + payload)


def tcp(sequence: int, payload: bytes) -> bytes:
    header = struct.pack(">HHIIBBHHH", 4000, 80, sequence, 1, 0x50, 0x18, 999, 0, 0)
    return ip_packet("192.0.2.1", "192.0.2.2", 6, header + payload)


def write_capture(name: str, packets: list[bytes]) -> None:
    parts = [struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)]
    for number, packet in enumerate(packets):
        frame = b"\x02" * 12 + (b"\x08\x00" if packet[0] >> 4 == 4 else b"\x86\xdd") + packet
        parts += [struct.pack("<IIII", START, 100 * number, len(frame), len(frame)), frame]
    Path(name).write_bytes(b"".join(parts))


def read_capture(name: str) -> Iterator[bytes]:
    rest = Path(name).read_bytes()[24:]
    while rest:
        end = 16 + int.from_bytes(rest[8:12], "little")
        yield rest[16 + 14 : end]
        rest = rest[end:]
