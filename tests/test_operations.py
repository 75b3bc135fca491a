"""Many streams, reloads, redundant lines, pacing, metrics, logs and floods."""

import itertools
import json
import os
import random
import re
import signal
import socket
import statistics
import threading
import time
from pathlib import Path

import pytest

import captures as c
from namespaces import isolated
from program import (
    ANY,
    ROOT,
    Service,
    Tap,
    payloads,
    refusal,
    send,
    sigcast,
    sign,
    verify,
    wait_until,
)
from test_live import signed_now

pytestmark = pytest.mark.load

SIGN = '[sign]\nkey = "k.key"\n'
VERIFY = '[verify]\n[[verify.key]]\nfile = "k.pub"\n'


def streams(routes):
    return "".join(
        f'[[stream]]\nname = "{name}"\nfrom = "{source}"\nto = "{sink}"\n'
        for name, source, sink in routes
    )


def local(port):
    return f"udp://127.0.0.1:{port}"


def reload(service, text=None, path=None, expect="reloaded"):
    if text:
        Path(path).write_text(text)
    before = service.log.count(expect)
    service.process.send_signal(signal.SIGHUP)
    wait_until(lambda: service.log.count(expect) > before)


@isolated
def test_a_thousand_streams_share_their_signatures():
    player = Tap()
    Path("v.toml").write_text(
        VERIFY + streams((n, local(12000 + n), player.url) for n in range(1000))
    )
    Path("s.toml").write_text(
        SIGN
        + 'delay = "1h"\n'
        + streams((n, local(10000 + n), local(12000 + n)) for n in range(1000))
    )
    assert "1000 streams" in sigcast("run --check s.toml").stderr
    verifier, signer = Service("run v.toml"), Service("run s.toml")
    sent = payloads(1000, 200)
    for number, payload in enumerate(sent):
        send([payload], 10000 + number)
    signatures = signer.stop()["signatures"]
    assert sorted(player.wait_for(1000)) == sent
    report = verifier.stop()
    # The end marks fill four blocks of their own.
    assert report["marks"] == 1000 and report["signatures"] == signatures <= 5 + 4
    assert {(line["received"], line["lost"]) for line in report["inputs"]} == {(1, 0)}
    assert verifier.peak < 64 << 20


@pytest.mark.parametrize("mode", ["inline", "detached"])
@isolated
def test_keys_and_routes_change_under_load_without_losing_a_packet(mode):
    sigcast("keygen new")
    player, added = Tap(), Tap()
    top = f'detached = "{local(7000)}"\n' if mode == "detached" else ""
    new_key, for_all = '[[verify.key]]\nfile = "new.pub"\n', 'streams = ["*"]\n'
    verifying, signing = [("a", local(6001), player.url)], [("a", local(5001), local(6001))]
    Path("v.toml").write_text(top + VERIFY + streams(verifying))
    Path("s.toml").write_text(top + SIGN + streams(signing))
    verifier, signer = Service("run v.toml --metrics 0"), Service("run s.toml")

    sent, done = [], threading.Event()

    def flow():
        for batch in itertools.takewhile(lambda _: not done.is_set(), range(5000)):
            burst = [b"%d.%d" % (batch, n) for n in range(20)]
            sent.extend(burst)
            send(burst, 5001)

    sender = threading.Thread(target=flow)
    sender.start()
    verifying.insert(0, ("b", local(6002), added.url))
    signing.insert(0, ("b", local(5002), local(6002)))
    reload(verifier, top + VERIFY + for_all + new_key + for_all + streams(verifying), "v.toml")
    reload(signer, top + SIGN.replace("k.key", "new.key") + streams(signing), "s.toml")
    reload(signer, "this is no TOML", "s.toml", "not reloaded")
    reload(verifier, top + VERIFY.replace("k.pub", "new.pub") + streams(verifying), "v.toml")
    reload(
        verifier,
        "threads = 2\n" + top + VERIFY + streams(verifying),
        "v.toml",
        "threads needs a restart",
    )
    done.set()
    sender.join()
    send([b"on the new route"], 5002)

    assert player.wait_for(len(sent)) == sent
    assert added.wait_for(1) == [b"on the new route"]
    assert (
        verifier.scrape()["sigcast_reloads_total"],
        verifier.scrape()["sigcast_failed_reloads_total"],
    ) == (2, 1)
    assert verifier.stop()["lost"] == 0


def test_a_plain_verifier_reads_its_keys_again_on_sighup():
    sigcast("keygen trusted")
    player = Tap()
    verifier = Service(f"verify --key trusted.pub udp://127.0.0.1:0 {player.url}")
    os.replace("k.pub", "trusted.pub")
    reload(verifier)
    send(signed_now([b"hello"]), verifier.port)
    assert player.wait_for(1) == [b"hello"]


@pytest.mark.parametrize(
    ("dates", "valid"),
    [
        ("not_before = 2020-01-01\nnot_after = 2200-01-01T00:00:00+01:00", True),
        ('not_after = "2020-01-01"', False),
        ("not_before = 2200-01-01", False),
    ],
)
def test_a_key_is_trusted_between_its_dates(dates, valid):
    Path("in").write_text("x\n")
    sign("lines:in lines:signed --stream a")
    Path("v.toml").write_text(VERIFY + dates + "\n" + streams([("a", "lines:signed", "lines:-")]))
    done = sigcast("run v.toml", status=0 if valid else 1)
    assert (
        done.stdout == (b"x\n" if valid else b"") and ("outside_validity" in done.stderr) != valid
    )


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_the_way_a_config_was_saved_changes_nothing(mark, encoding, line_end):
    Path("in").write_text("x\n")
    os.mkdir("etc")
    text = SIGN.replace("k.key", "../k.key") + streams([("télé", "lines:../in", "lines:signed")])
    Path("etc/s.toml").write_bytes((mark + text.strip().replace("\n", line_end)).encode(encoding))
    sigcast("run etc/s.toml")
    assert verify("lines:etc/signed --stream télé")["delivered"] == 1


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_config_in_utf_16_without_a_mark_is_refused_by_name(encoding):
    Path("s.toml").write_bytes((SIGN + "# télé\n").encode(encoding))
    assert "line 1 is neither UTF-8 nor UTF-16 with a byte-order mark" in refusal("run s.toml")


ONE = streams([("a", local(5000), local(6000))])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SIGN + "blok = 3\n" + ONE, "line 3 (`blok = 3`): unknown field `blok`"),
        (SIGN + "delay = 5\n" + ONE, "line 3 (`delay = 5`): the unit is missing"),
        (SIGN + "block\u00a0= 3\n" + ONE, "typographic space"),
        (SIGN + VERIFY + ONE, "not both"),
        (SIGN, "no [[stream]]"),
        ("version = 2\n" + SIGN + ONE, "version 1"),
        (SIGN.replace("k.key", "gone") + ONE, "cannot read gone"),
        (SIGN + ONE + streams([("a", local(5001), local(6001))]), "two streams are both"),
        (SIGN + ONE + streams([("b", local(5000), local(6001))]), "an input twice"),
        (SIGN + ONE + streams([("b", local(6000), local(7000))]), "go round"),
        (SIGN + ONE.replace("5000", "5000?tll=1"), "line 5"),
        (VERIFY + "not_after = 2030-01-01T00:00:00\n" + ONE, "with its zone"),
        ("[verify]\nkey = []\n" + ONE, "no [[verify.key]]"),
        ("x = " + "[" * 100_000, "line 1"),
        ("#" * (5 << 20), "limit of 4 MiB"),
    ],
    ids=lambda value: value[-24:] if len(value) < 60 else "",
)
def test_check_names_the_mistake(text, cause):
    Path("c.toml").write_text(text)
    assert cause in refusal("run --check c.toml")


def test_the_manuals_examples_are_valid():
    for name in ("studio", "studio-2027"):
        sigcast(f"keygen {name}")
    examples = re.findall(
        r"```toml\n(.*?)```", (ROOT / "docs/reference/operations.md").read_text(), re.DOTALL
    )
    assert len(examples) == 2
    for example in examples:
        Path("c.toml").write_text(example)
        sigcast("run --check c.toml")


def test_the_first_valid_copy_of_two_lines_wins_and_each_lines_loss_is_counted():
    sent, line_a, line_b, player = payloads(300, 100), Tap(), Tap(), Tap()
    signer = Service(f"sign --key k.key --stream feed udp://127.0.0.1:0 {line_a.url} {line_b.url}")
    send(sent, signer.port)
    packets = line_a.wait_for(300)
    assert line_b.wait_for(300) == packets

    verifier = Service(f"verify --key k.pub --stream feed {ANY} --also {ANY} {player.url}")
    a, b = verifier.wait_for_ports(2)
    send([*packets[:100], c.flip(packets[100]), *packets[130:]], a)
    player.wait_for(270)
    send(packets[:125] + packets[135:], b)
    report = verifier.stop(status=1)
    assert sorted(player.close()) == sent[:125] + sent[130:]
    assert [(line["first"], line["lost"]) for line in report["inputs"]] == [(270, 30), (25, 10)]
    assert (report["lost"], report["duplicate"]) == (5, 265)


def test_monitoring_forwards_what_fails_and_still_counts_it():
    c.write("in.pcap", [b"good", b"bad1"])
    sign("in.pcap signed.pcap")
    c.rewrite("signed.pcap", lambda r: [r[0], r[0], c.flip(r[1]), c.records("in.pcap")[1][0]])
    report = verify("signed.pcap out.pcap --monitor", status=1)
    assert c.datagrams("out.pcap") == [b"good", b"bad0", b"good"]
    assert (report["delivered"], report["forwarded_unverified"]) == (1, 2)


@pytest.mark.parametrize("paced", ["nowhere", "signer", "verifier"])
def test_pacing_undoes_the_bursts_of_blocks(paced):
    """Judged by the times that the verifier's receiver would see, and only as bursts or none."""
    c.write("in.pcap", payloads(150, 100), gap_us=10_000)
    sign("in.pcap raw:/dev/null --detached m.pcap")
    player = Tap()
    verifier = Service(
        f"verify --key k.pub {'--pace' * (paced == 'verifier')} udp://127.0.0.1:0 {player.url}"
    )
    signer = Service(
        f"sign --key k.key --delay 100ms {'--pace' * (paced == 'signer')} {ANY} {verifier.url}"
    )
    verify(f"in.pcap --detached m.pcap --pace {signer.url}")
    assert player.wait_for(150) == payloads(150, 100)
    gap = statistics.median(later - earlier for earlier, later in itertools.pairwise(player.times))
    assert (gap > 0.005) == (paced != "nowhere")


@isolated
def test_rtp_carries_its_rtcp_and_fec_ports():
    players = {offset: Tap(port=7000 + offset) for offset in (0, 1, 2, 4)}
    verifier = Service("verify --key k.pub --stream tv rtp://@127.0.0.1:6000 rtp://127.0.0.1:7000")
    Service("sign --key k.key --stream tv rtp://127.0.0.1:5000 rtp://127.0.0.1:6000")
    for offset in players:
        send([b"port +%d" % offset], 5000 + offset)
    for offset, player in players.items():
        assert player.wait_for(1) == [b"port +%d" % offset]
    assert len(verifier.stop()["inputs"]) == 4
    assert "?fec=0" in refusal("sign --key k.key rtp://127.0.0.1:8000 rtp://127.0.0.1:8002")
    # As in ffmpeg, `rtcpport` is the other end's port.
    for port, option, rtcp in [(9000, "localrtcpport=9100", 9100), (9200, "rtcpport=9300", 9201)]:
        verifier = Service(f"verify --key k.pub rtp://127.0.0.1:{port}?fec=0&{option}")
        assert verifier.wait_for_ports(2) == [port, rtcp]


def test_dscp_ttl_and_source_port_reach_the_wire():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as wire:
        wire.bind(("127.0.0.1", 0))
        ip_recvttl, free = 12, Tap()
        free.close()
        wire.setsockopt(socket.IPPROTO_IP, socket.IP_RECVTOS, 1)
        wire.setsockopt(socket.IPPROTO_IP, ip_recvttl, 1)
        options = f"dscp=EF&ttl=7&localaddr=127.0.0.2&localport={free.port}"
        url = f"{local(wire.getsockname()[1])}?{options}"
        sigcast(f"sign --key k.key lines:- {url}", input=b"x\n")
        _, controls, _, source = wire.recvmsg(2000, 100)
    assert {kind: data[0] for _, kind, data in controls} == {
        socket.IP_TOS: 46 << 2,
        socket.IP_TTL: 7,
    }
    assert source == ("127.0.0.2", free.port)


def test_metrics_logs_and_readiness():
    name = 'a"b\\c\nd'
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("notify")
        manager.settimeout(10)
        environment = {**os.environ, "NOTIFY_SOCKET": os.path.abspath("notify")}
        verifier = Service(
            f"verify --key k.pub --stream '{name}' --metrics 0 --log json udp://127.0.0.1:0",
            env=environment,
        )
        assert manager.recv(100).strip() == b"READY=1"
        send([b"junk", *signed_now([b"one", b"two"], f"--stream '{name}'")], verifier.port)

        port = int(re.search(r":(\d+)/metrics", verifier.log)[1])
        with socket.create_connection(("127.0.0.1", port)):
            wait_until(lambda: verifier.scrape()["sigcast_received_total"] == 3)
        metrics = verifier.scrape()
        assert metrics['sigcast_rejected_total{reason="unsigned"}'] == 1
        assert (metrics["sigcast_delivered_total"], metrics["sigcast_kernel_drops_total"]) == (2, 0)
        assert (
            metrics[r'sigcast_input_received_total{stream="a\"b\\c\\nd",input="udp://127.0.0.1:0"}']
            == 3
        )
        verifier.stop(status=1)
        assert manager.recv(100).strip() == b"STOPPING=1"
    entries = [json.loads(line) for line in verifier.log.splitlines()]
    assert {entry["level"] for entry in entries} >= {"info", "note"}
    assert entries[-1]["report"]["delivered"] == 2


def unread_bytes(port):
    rows = (line.split() for line in Path("/proc/net/udp").read_text().splitlines())
    return sum(int(row[4][9:], 16) for row in rows if row[1].endswith(f":{port:04X}"))


@pytest.mark.parametrize(("size", "scheme"), [(200, "p256"), (1316, "p256"), (1316, "ed25519")])
def test_a_flood_from_another_address_does_not_starve_a_stream(size, scheme):
    """Ten forgeries for each honest packet, at 10,000 a second or as fast as they are read."""
    rng, count = random.Random(1), 20_000
    Path("in").write_bytes(b"".join(payloads(count, size)))
    sigcast(f"keygen s --scheme {scheme}")
    sigcast(f"sign --key s.key raw:in?size={size} signed.pcap --block 10 --stream s")
    honest = c.datagrams("signed.pcap")
    junk = [honest[0][:9] + rng.randbytes(12) + honest[0][21:] for _ in range(50_000)]
    verifier = Service("verify --key s.pub --stream s --max-age 1h udp://127.0.0.1:0 raw:/dev/null")
    target, peaks, began = ("127.0.0.1", verifier.port), [], time.monotonic()
    with (
        socket.socket(type=socket.SOCK_DGRAM) as source,
        socket.socket(type=socket.SOCK_DGRAM) as flooder,
    ):
        flooder.bind(("127.0.0.2", 0))
        # Segmentation offload lets one Python process keep up the rate.
        flooder.setsockopt(socket.IPPROTO_UDP, 103, len(junk[0]))
        for number, packet in enumerate(honest):
            flooder.sendto(b"".join(junk[number % 5000 * 10 : number % 5000 * 10 + 10]), target)
            source.sendto(packet, target)
            if number % 10 == 0:
                time.sleep(max(0, began + number / 10_000 - time.monotonic()))
                wait_until(lambda: unread_bytes(target[1]) < 100_000)
            if number in (count // 2, count - 1):
                peaks.append(verifier.memory())
    report = verifier.stop(status=1)
    assert report["delivered"] >= 0.99 * count
    # How many Ed25519 checks the budget covers depends on the processor.
    assert scheme == "ed25519" or report["rejected"]["throttled"] > 5 * count
    assert peaks[1] - peaks[0] < 4 << 20 and peaks[1] < 64 << 20


@isolated
def test_a_waiting_payload_does_not_follow_its_port_to_another_stream():
    news, orders, manifests = Tap(), Tap(), Tap()
    head = f'detached = "{local(7000)}"\n' + VERIFY.replace("]\n", ']\nhold = "1h"\n', 1)
    Path("v.toml").write_text(head + streams([("news", local(6000), news.url)]))
    verifier = Service("run v.toml")
    signing = f"sign --key k.key --stream news --detached {manifests.url} lines:- {local(6000)}"
    sigcast(signing, input=b"for news only\n")
    reload(verifier, head + streams([("orders", local(6000), orders.url)]), "v.toml")
    send(manifests.wait_for(5), 7000)
    assert verifier.stop()["manifests"] == 1
    assert orders.close() == []


def test_a_reload_does_not_overwrite_a_recording():
    Path("s.toml").write_text(SIGN + streams([("a", ANY, "lines:recording")]))
    signer = Service("run s.toml")
    send([b"kept"], signer.port)
    wait_until(lambda: Path("recording").stat().st_size)
    reload(
        signer, SIGN + streams([("a", ANY, "lines:./recording")]), "s.toml", "overwrites nothing"
    )
    signer.stop()
    assert verify("lines:recording --stream a")["delivered"] == 1


@isolated
def test_a_socket_buffer_smaller_than_asked_for_is_warned_of():
    # In a user namespace nobody may pass the system's cap.
    assert "net.core.rmem_max" in Service(f"verify --key k.pub {ANY}?buffer_size={2**30}").log


@pytest.mark.parametrize("was_monitoring", [True, False])
@isolated
def test_a_waiting_payload_comes_out_once_when_monitoring_is_switched(was_monitoring):
    player, manifests = Tap(), Tap()

    def config(monitor):
        settings = f']\nhold = "1h"\nmonitor = {str(monitor).lower()}\n'
        route = streams([("news", local(6000), player.url)])
        return f'detached = "{local(7000)}"\n' + VERIFY.replace("]\n", settings, 1) + route

    Path("v.toml").write_text(config(was_monitoring))
    verifier = Service("run v.toml")
    signing = f"sign --key k.key --stream news --detached {manifests.url} lines:- {local(6000)}"
    sigcast(signing, input=b"once\n")
    reload(verifier, config(not was_monitoring), "v.toml")
    send(manifests.wait_for(5), 7000)
    assert verifier.stop()["delivered"] == 1
    assert player.close() == [b"once"]
