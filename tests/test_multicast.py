"""Multicast, on networks that each test builds for itself."""

import itertools
import subprocess
import time
from pathlib import Path

import pytest

import captures
from namespaces import Host, isolated
from program import Service, Tap, need, payloads, send, tool, verify, wait_until
from reference import flow
from reference.schemes import PublicKey

pytestmark = pytest.mark.load


def is_subsequence(part, whole):
    rest = iter(whole)
    return all(item in rest for item in part)


@isolated
def test_video_crosses_a_lossy_network_with_a_late_joiner_and_a_restart():
    need("ffmpeg", "ffprobe")
    plain, signed = "239.1.1.1", "239.1.1.2"
    studio, viewers = Host(1), [Host(2), Host(3), Host(4, plugged=False)]
    original = studio.tap_group(plain, 5000)

    def start_signer():
        with studio.entered():
            return Service(
                f"sign --key k.key --node-bytes 16 udp://{plain}:5000 udp://{signed}:5000"
            )

    def start_viewer(host, loss):
        host.lose(loss)
        with host.entered():
            player = Tap()
            verifier = Service(f"verify --key k.pub udp://@{signed}:5000 {player.url}")
        return host.tap_group(signed, 5000), verifier, player

    signer = start_signer()
    watching = [start_viewer(viewers[0], 3), start_viewer(viewers[1], 20)]
    picture = "-re -f lavfi -i testsrc2=size=640x360:rate=25 -t 6 -c:v mpeg2video -b:v 6M -g 5"
    command = f"ffmpeg -nostdin -v error {picture} -f mpegts udp://{plain}:5000?pkt_size=1316"
    with studio.entered():
        ffmpeg = subprocess.Popen(command.split())

    wait_until(lambda: len(original.received) > 400)
    watching.append(start_viewer(viewers[2], 10))
    viewers[2].plug()
    time.sleep(1.5)
    signer.kill()
    signer = start_signer()
    assert ffmpeg.wait(60) == 0
    sent = original.close()
    assert signer.stop()["delivered"] > 300

    public_key = PublicKey.from_pem(Path("k.pub").read_text())
    for wire, verifier, player in watching:
        arrived, report, played = wire.close(), verifier.stop(), player.close()
        assert max(map(len, arrived)) <= 1472
        contents = [flow.verify(packet, public_key, f"{signed}:5000") for packet in arrived]
        arrived = [packet for packet, it in zip(arrived, contents, strict=True) if not it.mark]
        assert played == [content.data for content in contents if not content.mark]
        assert is_subsequence(played, sent)
        assert report["delivered"] == report["received"] == len(arrived) > 500

        numbers = [int.from_bytes(packet[23:27], "big") for packet in arrived]
        steps = [later - earlier for earlier, later in itertools.pairwise(numbers)]
        assert sum(step <= 0 for step in steps) == 1, "packets from before and after the restart"
        assert report["lost"] == sum(step - 1 for step in steps if step > 0) > 0

    first, second, late = (player.received for _, _, player in watching)
    assert set(first) - set(second) and set(second) - set(first)
    assert not is_subsequence(late, sent[:300]) and is_subsequence(late, sent[300:])
    Path("seen.ts").write_bytes(b"".join(first))
    frames = tool(
        "ffprobe -v quiet -count_frames -show_entries stream=nb_read_frames -of csv=p=0 seen.ts"
    )
    assert int(frames.split()[0].strip(b",")) > 75


@pytest.mark.parametrize("group", ["239.1.2.3", "[ff15::1]", "[ff02::77%eth0]"])
@isolated
def test_a_group_names_its_stream_and_a_recording_of_it_verifies(group):
    sender, receiver, sent = Host(1), Host(2), payloads(200, range(0, 3000))
    with receiver.entered():
        player = Tap()
        verifier = Service(f"verify --key k.pub udp://{group}:5000 {player.url}")
        need("dumpcap")
        recorder = subprocess.Popen(
            [
                "dumpcap",
                "-q",
                "-P",
                "-i",
                "eth0",
                "-f",
                "udp",
                "-a",
                "duration:3",
                "-w",
                "wire.pcap",
            ]
        )
    wait_until(lambda: Path("wire.pcap").exists() and Path("wire.pcap").stat().st_size)
    with sender.entered():
        signer = Service(f"sign --key k.key udp://127.0.0.1:0 udp://{group}:5000")
        send(sent, signer.port)
    assert player.wait_for(200) == sent
    assert "interface eth0" in verifier.log

    assert recorder.wait(20) == 0
    packets = signer.stop()["packets"]
    assert len(captures.records("wire.pcap")[1]) < packets, "offload joins some in the recording"
    assert verify("wire.pcap raw:played")["received"] == packets
    assert Path("played").read_bytes() == b"".join(sent)


@isolated
def test_groups_on_one_port_stay_apart_and_cannot_be_swapped():
    sender, receiver = Host(1), Host(2)
    wire = receiver.tap_group("239.0.0.1", 5000)
    with receiver.entered():
        players = [Tap(), Tap()]
        verifiers = [
            Service(f"verify --key k.pub udp://239.0.0.{n + 1}:5000 {players[n].url}")
            for n in (0, 1)
        ]
    with sender.entered():
        for n in (0, 1):
            signer = Service(f"sign --key k.key udp://127.0.0.1:0 udp://239.0.0.{n + 1}:5000")
            send([b"channel %d" % n], signer.port)
        send(wire.wait_for(1), 5000, "239.0.0.2")
    assert [player.close() for player in players] == [[b"channel 0"], [b"channel 1"]]
    assert verifiers[0].stop()["received"] == 1
    assert verifiers[1].stop(status=1)["rejected"] == {"wrong_stream": 1}


@pytest.mark.parametrize("group", ["239.1.2.3", "[ff15::1]"])
@isolated
def test_a_group_on_two_interfaces_arrives_once_on_the_chosen_one(group):
    sender, receiver = Host(1), Host(2)
    receiver.add_interface("eth1", "10.0.0.22", "fd00::22")
    receiver.plug("eth1")
    local = "fd00::22" if ":" in group else "10.0.0.22"
    with receiver.entered():
        Path("/proc/sys/net/ipv4/conf/all/rp_filter").write_text("0")
        Path("/proc/sys/net/ipv4/conf/eth1/rp_filter").write_text("0")
        players = [Tap(), Tap()]
        verifiers = [
            Service(f"verify --key k.pub udp://{group}:5000?{choice} {player.url}")
            for choice, player in zip(["iface=eth0", f"localaddr={local}"], players, strict=True)
        ]
    with sender.entered():
        send(
            payloads(50, 100),
            Service(f"sign --key k.key udp://127.0.0.1:0 udp://{group}:5000").port,
        )
    for number, (verifier, player) in enumerate(zip(verifiers, players, strict=True)):
        player.wait_for(50)
        assert f"interface eth{number}" in verifier.log
        assert verifier.stop()["received"] == 50


@pytest.mark.parametrize("version", [4, 6])
@isolated
def test_source_filters(version):
    wanted, other, receiver = Host(1), Host(2), Host(3)
    group, good, bad = {
        4: ("232.1.2.3", wanted.address, other.address),
        6: ("[ff35::1]", f"[{wanted.address6}]", f"[{other.address6}]"),
    }[version]
    urls = [
        f"udp://{good}@{group}:5000",
        f"udp://{group}:5000?sources={good}",
        f"udp://{group}:5000?block={bad}",
    ]
    with receiver.entered():
        players = [Tap() for _ in urls]
        for url, player in zip(urls, players, strict=True):
            Service(f"verify --key k.pub {url} {player.url}")
    for host in (other, wanted):
        with host.entered():
            signer = Service(f"sign --key k.key udp://127.0.0.1:0 udp://{group}:5000")
            send([host.name.encode()], signer.port)
            signer.stop()
    assert [player.close() for player in players] == [[b"h1"]] * 3


@isolated
def test_no_route_is_a_failure_and_a_small_path_mtu_loses_nothing():
    sender, receiver = Host(1), Host(2)
    Path("in").write_bytes(b"".join(payloads(50, 1200)))
    tool(f"ip -n {sender.name} link set eth0 mtu 1280")
    with receiver.entered():
        player = Tap()
        Service(f"verify --key k.pub udp://{receiver.address}:5000 {player.url}")
    with sender.entered():
        lost = Service("sign --key k.key raw:in?size=1200 udp://10.9.9.9:5000", ready="signing")
        assert lost.wait(status=2)["unsent"] == 50
        assert "nothing could be sent" in lost.log
        fine = Service(
            f"sign --key k.key raw:in?size=1200 udp://{receiver.address}:5000", ready="signing"
        )
        assert fine.wait()["unsent"] == 0
        assert "offload failed and is turned off" in fine.log
    assert player.wait_for(50) == payloads(50, 1200)
