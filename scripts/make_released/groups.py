"""A group's files, its signed captures, and a tunnel's."""

import os
import select
import shutil
import socket
from pathlib import Path

from .captures import tcp, udp, write_capture
from .program import HOUR, Case, Program, finish, json_lines, wait_for


def group(sc: Program, suite: str) -> Case:
    flow = [tcp(1 + 4 * number, b"data") for number in range(3)]
    write_capture("plain.pcap", [*flow, udp(b"six", "2001:db8::1", "2001:db8::2")])
    sc(f"group create net --trustees 3 --threshold 2 {suite}")
    for name in ["alice", "carol", "dave"]:
        sc(f"group enroll net {name}")
    sc("keygen host")
    sc("group join request --group net/group.pub bob --identity host.key")
    sc("group join issue net bob.request --identity host.pub")
    sc("group join finish --key bob.key bob.reply")
    made = []

    def sign(member: str, signed: str, options: str = "") -> None:
        sc(f"group sign --key {member}.key {options} plain.pcap {signed}")
        made.append({"signed": signed, "member": member})

    sign("carol", "each.pcap")
    sign("bob", "block.pcap", "--block 4")
    sign("alice", "window.pcap", "--window 3")
    sign("alice", "adaptive.pcap", "--window adaptive")
    sc("group verify --key net/group.pub --as-evidence window.pcap covered.pcap")
    made.append({"signed": "covered.pcap", "member": "alice"})
    assert any(one["form"] == "covered" for one in json_lines(sc("inspect --json covered.pcap")))

    # Epoch 1 is a reissue, and epoch 2 a public update. Only bob follows them.
    shutil.copy("net/group.pub", "epoch-0.pub")
    for revoked in ["carol --grace 10m", "dave --public"]:
        sc.skip(HOUR)
        sc(f"group revoke net {revoked}")
    sc.skip(HOUR)
    sc("group update --key bob.key net/group.update")
    sign("bob", "nat.pcap", "--nat --block 4")

    # Erin's request has no answer yet, and Frank has not read his.
    for name in ["erin", "frank"]:
        sc(f"group join request --group net/group.pub {name}")
    sc("group join issue net frank.request")

    frames = "block.pcap --frame 1,4"
    for number in [1, 3]:
        key = f"--key net/trustee-{number}.key --group net/group.pub"
        sc(f"group share {key} --case 2025-1 {frames} {number}.share")
    sc(f"group open net {frames} --trustee 1.share 3.share --ruling ruling.json")
    for name in ["host.key", "bob.request", "bob.reply", "frank.request", "net/trustee-3.key.log"]:
        os.remove(name)
    return {
        "captures": made,
        "members": json_lines(sc("group members net --json")),
        "ruling": json_lines(
            sc("group judge --key net/group.pub --identity host.pub ruling.json --json")
        ),
    }


def tunnel(sc: Program) -> Case:
    """A client sends through a tunnel, and a host on the path records its datagrams."""
    # Otherwise the kernel sends packets of its own through the tunnel.
    Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
    sc("group create net")
    for name in ["client", "server", "rival"]:
        sc(f"group enroll net {name}")
    shutil.copy("net/group.pub", "group.pub")
    shutil.rmtree("net")
    serve = "--key server.key --address 10.9.0.2/24 --listen 7000"
    call = "--address 10.9.0.1/24 --device client --peer 127.0.0.1:"
    sent, wire, kept = [b"short", bytes(range(250)) * 5], [], Path("evidence.pcap")
    with (
        sc.keeping_state(),
        sc.started(f"group tunnel --tokens 16 {serve} --evidence {kept}") as server,
        socket.socket(type=socket.SOCK_DGRAM) as path,
        socket.socket(type=socket.SOCK_DGRAM) as sender,
    ):
        wait_for(server, b"listening on")
        path.bind(("127.0.0.1", 7001))
        ends = [("127.0.0.1", 7000)]

        def forward_until_quiet() -> None:
            while select.select([path], [], [], 1.5)[0]:
                datagram, source = path.recvfrom(2000)
                is_answer = source == ends[0]
                ends.append(ends[-1] if is_answer else source)
                path.sendto(datagram, ends[-1] if is_answer else ends[0])
                hosts = ["198.51.100.1", "198.51.100.2"]
                wire.append(udp(datagram, *(reversed(hosts) if is_answer else hosts)))

        with sc.started(f"group tunnel --tokens 16 --key client.key {call}7001"):
            forward_until_quiet()
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"client")
            for payload in sent:
                sender.sendto(payload, ("10.9.0.3", 5000))
            forward_until_quiet()
        server.terminate()
        finish(server)
    write_capture("wire.pcap", wire)
    return {"serve": serve, "call": f"{call}7000", "sent": [one.hex() for one in sent]}
