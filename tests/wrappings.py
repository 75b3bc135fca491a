"""The ways in which switches, mirror ports and hosts wrap an IP packet. Each gives a link type, and
a function from a packet to its frame."""

import struct
import zlib

import captures as c

MACS = bytes.fromhex("01005e010203 020000000001")
SNAP = b"\xaa\xaa\x03\0\0\0"
PEER, PEER6 = "10.0.0.2", "fd00::2"


def typed(packet):
    return c.ether_type(packet) + packet


def frame(packet, tag=""):
    return MACS + bytes.fromhex(tag) + typed(packet)


def with_fcs(content):
    return content + struct.pack("<I", zlib.crc32(content))


def sized(content):
    return struct.pack(">H", len(content)) + content


def over_ip(content, protocol):
    return frame(c.ipv4(content, PEER, protocol))


def gre(content, protocol, flags=0):
    header = struct.pack(">HH", flags, protocol) + bytes(4 * (flags >> 12).bit_count())
    if flags & 0x8000:
        header = header[:4] + struct.pack(">H", c.checksum(header + content)) + header[6:]
    return header + content


def over_gre(content, protocol, flags=0):
    return over_ip(gre(content, protocol, flags), 47)


def over_udp(content, port):
    return over_ip(c.udp(content, port), 17)


def over_udp6(content, port):
    return frame(c.udp_in_ipv6(content, PEER6, port))


def vxlan(inner):
    return over_udp(b"\x08\0\0\0\0\0\x07\0" + inner, 4789)


def erspan(inner, flags="0001"):
    return over_gre(bytes.fromhex(f"1000 {flags} 00000000") + inner, 0x88BE, 0x1000)


def hsr(packet):
    return MACS + b"\x89\x2f" + struct.pack(">HH", len(packet) + 6, 7) + typed(packet)


def prp(packet):
    return frame(packet) + struct.pack(">HH", 7, 0xA000 | len(packet) + 6) + b"\x88\xfb"


def isl(packet):
    inner = b"\xaa\xaa\x03\0\0\x0c\0\x02\0\0\0\0" + with_fcs(frame(packet))
    return b"\x01\0\x0c\0\0\0" + MACS[6:] + sized(inner)


def metamako(packet):
    return with_fcs(with_fcs(frame(packet)) + struct.pack(">II4B", c.EPOCH, 5, 1, 0, 7, 3))


def wireless(packet, control="0802", more=b""):
    return (
        bytes.fromhex(control) + bytes(2) + MACS + MACS[6:] + bytes(2) + more + SNAP + typed(packet)
    )


def padded(frame):
    """A driver's padding is not sent, and so not in the FCS."""
    return frame[:26] + bytes(2) + frame[26:]


def nflog(packet, after=b""):
    family = 2 if packet[0] >> 4 == 4 else 10
    attributes = struct.pack("<HH", 6, 10) + b"x\0\0\0" + struct.pack("<HH", 4 + len(packet), 9)
    return bytes([family, 0, 0, 1]) + attributes + packet + bytes(-len(packet) % 4) + after


def gtp(packet):
    content = bytes(3) + b"\x85\x01\x10\x01\0" + packet
    return over_udp(b"\x34\xff" + struct.pack(">HI", len(content), 9) + content, 2152)


LABEL = b"\0\x01\x01\x40"
ETHERNET = {
    "arista, 64 bits": lambda p: frame(p, "d28b 0001 0010 6553f100 00000005"),
    "arista, 48 bits": lambda p: frame(p, "d28b 0001 0020 f100 00000005"),
    "vn-tag": lambda p: frame(p, "8926 00000001 8100 0064"),
    "e-tag": lambda p: frame(p, "893f 0000 0001 0000"),
    "cisco metadata": lambda p: frame(p, "8909 0101 0001 0007"),
    "802.1cb": lambda p: frame(p, "f1c1 0000 0007"),
    "hsr": hsr,
    "prp": prp,
    "llc and snap": lambda p: MACS + sized(SNAP + typed(p)),
    "snap in a vlan": lambda p: MACS + b"\x81\0\0\5" + sized(SNAP + typed(p)),
    "isl": isl,
    "pseudowire": lambda p: MACS + b"\x88\x47" + LABEL + bytes(4) + frame(p),
    "pseudowire without a control word": lambda p: MACS + b"\x88\x47" + LABEL + frame(p),
    "fabricpath": lambda p: with_fcs(MACS[6:] * 2 + b"\x89\x03\0\x60" + frame(p)),
    "provider backbone": lambda p: MACS + b"\x88\xe7\0\0\0\x07" + frame(p),
    "trill": lambda p: MACS + b"\x22\xf3\0\x20\0\x01\0\x02" + frame(p, "8100 0001"),
    "nsh": lambda p: MACS + b"\x89\x4f\x0f\xc2\x02\x03\0\0\x01\xff" + frame(p),
    "undeclared fcs": lambda p: with_fcs(frame(p.ljust(46, b"\0"))),
    "metamako": metamako,
    "gre": lambda p: over_gre(p, int.from_bytes(c.ether_type(p))),
    "gre with checksum, key and number": lambda p: over_gre(frame(p), 0x6558, 0xB000),
    "erspan i": lambda p: over_gre(frame(p), 0x88BE),
    "erspan ii": lambda p: erspan(frame(p)),
    "erspan ii with the frame's fcs": lambda p: erspan(with_fcs(frame(p))),
    "erspan iii": lambda p: over_gre(b"\x20" + bytes(11) + frame(p), 0x22EB, 0x1000),
    "erspan iii with a subheader": lambda p: over_gre(
        b"\x20" + bytes(10) + b"\x01\x04" + bytes(7) + frame(p), 0x22EB, 0x1000
    ),
    "ip in ip": lambda p: over_ip(p, 4 if p[0] >> 4 == 4 else 41),
    "ip in ipv6": lambda p: frame(c.ipv6(p, PEER6, 4 if p[0] >> 4 == 4 else 41)),
    "etherip": lambda p: over_ip(b"\x30\0" + frame(p), 97),
    "pim register": lambda p: over_ip(b"\x21\0\xde\xff\0\0\0\0" + p, 103),
    "vxlan": lambda p: vxlan(frame(p)),
    "vxlan in ipv6": lambda p: over_udp6(b"\x08\0\0\0\0\0\x07\0" + frame(p), 4789),
    "vxlan in erspan": lambda p: erspan(vxlan(frame(p))),
    "geneve": lambda p: over_udp(b"\x01\0\x65\x58\0\0\x07\0\x01\x08\x01\0" + frame(p), 6081),
    "tzsp": lambda p: over_udp(b"\x01\0\0\x01\0\x0a\x01\x20\x01" + frame(p), 37008),
    "gtp": gtp,
}
WRAPPINGS = {name: (1, wrap) for name, wrap in ETHERNET.items()} | {
    "802.11": (105, wireless),
    "radiotap": (127, lambda p: b"\0\0\x08\0\0\0\0\0" + wireless(p, "8803", MACS[:6] + bytes(2))),
    "radiotap with padding and fcs": (
        127,
        lambda p: (
            b"\0\0\x11\0\x03\0\0\0"
            + bytes(8)
            + b"\x30"
            + padded(with_fcs(wireless(p, "8802", bytes(2))))
        ),
    ),
    "ppi": (192, lambda p: struct.pack("<HHI", 0, 8, 1) + frame(p)),
    "pktap": (258, lambda p: struct.pack("<III", 108, 1, 1).ljust(108, b"\0") + frame(p)),
    "nflog": (239, nflog),
    "nflog with more behind": (239, lambda p: nflog(p, struct.pack("<HHI", 8, 11, 1000))),
}
