"""A key counts only for the streams that it was meant for."""

from pathlib import Path

import pytest

from program import Service, Tap, refusal, send, sigcast, wait_until


def run_file(limits, players):
    keys = "".join(
        f'[[verify.key]]\nfile = "p{n}.pub"\n{limit}\n' for n, limit in enumerate(limits)
    )
    streams = "".join(
        f'[[stream]]\nname = "feed{n}"\nfrom = "udp://127.0.0.{n + 1}:0"\nto = "{player.url}"\n'
        for n, player in enumerate(players)
    )
    Path("run.toml").write_text(f"[verify]\n{keys}{streams}")


@pytest.fixture(autouse=True)
def publishers(workdir):
    for n in range(2):
        sigcast(f"keygen p{n}")


@pytest.mark.parametrize(("limit", "passes"), [("feed0", False), ("feed*", True), ("*", True)])
def test_a_publisher_passes_as_another_only_where_that_is_allowed(limit, passes):
    players = [Tap(), Tap()]
    run_file([f'streams = ["{limit}"]', 'streams = ["feed1"]'], players)
    verifier = Service("run run.toml")
    port = verifier.wait_for_ports(2)[1]
    for key in ("p0", "p1"):
        sigcast(
            f"sign --key {key}.key --stream feed1 lines:- udp://127.0.0.2:{port}",
            input=key.encode(),
        )
    wait_until(lambda: b"p1" in players[1].received)
    report = verifier.stop(status=0 if passes else 1)
    assert players[1].close() == [b"p0", b"p1"][not passes :]
    assert sorted(key["delivered"] for key in report["keys"]) == [passes, 1]


def test_several_keys_for_several_streams_must_each_name_theirs():
    run_file(['streams = ["feed0"]', ""], [Tap(), Tap()])
    assert 'streams = ["*"]' in refusal("run run.toml")


def test_each_port_of_an_unnamed_rtp_flow_is_its_own_stream():
    def pair():
        while True:
            first = Tap()
            try:
                if first.port % 2 == 0:
                    return first, Tap(port=first.port + 1)
            except OSError:
                pass
            first.close()

    (media, control), (player, _) = pair(), pair()
    ports = [pair() for _ in range(2)]
    for tap in sum(ports, ()):
        tap.close()
    source, link = (taps[0].port for taps in ports)
    signer = Service(f"sign --key k.key rtp://127.0.0.1:{source} rtp://127.0.0.1:{media.port}")
    verifier = Service(f"verify --key k.pub rtp://127.0.0.1:{link} rtp://127.0.0.1:{player.port}")
    signer.wait_for_ports(2), verifier.wait_for_ports(2)
    send([b"report"], source + 1)
    send([b"media"], source)
    send(control.wait_for(1)[:1] + media.wait_for(1)[:1], link)
    player.wait_for(1)
    assert verifier.stop(status=1)["rejected"] == {"wrong_stream": 1}
    assert player.close() == [b"media"]


def test_a_flow_is_not_signed_for_anyone_on_the_network():
    for source in ("udp://:5000", "udp://192.0.2.1:5000", "rtp://[::]:5000"):
        assert "?sources=" in refusal(f"sign --key k.key {source} out.pcap")
    route = '[[stream]]\nfrom = "udp://:5000{}"\nto = "out.pcap"\n'
    for setting, option, status in [
        ("", "", 2),
        ("any_source = true", "", 0),
        ("", "?sources=192.0.2.7", 0),
    ]:
        Path("run.toml").write_text(f'[sign]\nkey = "k.key"\n{setting}\n{route.format(option)}')
        sigcast("run --check run.toml", status=status)
