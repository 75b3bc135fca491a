"""`sigcast command`, as a control centre and its devices use it."""

import base64
import json
import os
import random
import shutil
import signal
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest

import captures as c
from bindings import c as lib
from bindings import c_verify_commands, ffi, make, now, ok, parse, py, settings, view
from evolving import clock, secret_bytes
from program import ANY, ROOT, Service, Tap, read_report, refusal, send, sigcast, wait_until
from reference import command, flow

SCHEMA = """
field = [
  { name = "site", constant = "north" },
  { name = "target", type = "ipv4" },
  { name = "action", values = ["open", "close", "raise", "lower"] },
  { name = "level", range = [0, 63], optional = true },
  { name = "phase", range = [-100, 100], optional = true },
  { name = "urgent", type = "boolean", optional = true },
  { name = "watts", range = [-70000, 70000], optional = true },
  { name = "peer", type = "ipv6", optional = true },
  { name = "note", type = "text", optional = true },
  { name = "blob", type = "bytes", max_bytes = 8, optional = true },
]
"""
OPEN = {"site": "north", "target": "10.1.2.3", "action": "open"}


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """The keys `c`, of SCHEMA, and `grid`, of the paper's example."""
    place = tmp_path_factory.mktemp("keys")
    (place / "c.toml").write_text(SCHEMA)
    sigcast("command keygen c --schema c.toml --bits 2048", cwd=place)
    done = sigcast(f"command keygen grid --schema {ROOT}/examples/grid.toml", cwd=place)
    assert done.stderr.startswith("the tables have 7168 entries, and take 2.6 MiB")
    return place


@pytest.fixture(autouse=True)
def keys(workdir, made):
    shutil.copytree(made, ".", dirs_exist_ok=True)


def lines(objects):
    return "".join(json.dumps(each) + "\n" for each in objects).encode()


def sign(objects, options="", key="c", **more):
    text = objects if isinstance(objects, bytes) else lines(objects)
    done = sigcast(f"command sign --key {key}.key {options} lines:- lines:-", input=text, **more)
    return [base64.b64decode(line) for line in done.stdout.splitlines()]


def verify(datagrams, options="--key c.pub", **more):
    text = b"".join(base64.b64encode(datagram) + b"\n" for datagram in datagrams)
    done = sigcast(f"command verify {options} --report r.json lines:-", input=text, **more)
    return [json.loads(line) for line in done.stdout.splitlines()], read_report("r.json")


def device(options="--key c.pub --state state", **more):
    tap = Tap()
    return Service(f"command verify {options} {ANY} {tap.url}", **more), tap


def levels(count):
    return [OPEN | {"level": n % 64} for n in range(count)]


def test_every_kind_of_field_comes_back_and_the_reference_agrees():
    rng, key = random.Random(1), command.Key.from_pem(Path("c.pub").read_text())
    choices = {
        "level": [0, 63],
        "phase": [-100, 0, 100],
        "urgent": [True, False],
        "watts": [-70000, 0, 70000],
        "peer": ["::", "fd00::1", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"],
        "note": ["", 'é"\n\x1b[2J', "x" * 1024],
        "blob": ["", "00ff"],
    }
    sent = [
        OPEN | {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.6}
        for _ in range(150)
    ]
    datagrams = sign(sent)
    assert verify(datagrams)[0] == sent == [command.verify(each, key, "") for each in datagrams]
    altered = [c.flip(datagrams[0], at) for at in range(len(datagrams[0]))]
    assert verify(altered, status=1)[0] == []
    for each in altered[:300]:
        with pytest.raises(flow.Refused):
            command.verify(each, key, "")


def test_the_vectors_verify_in_both():
    vectors = json.loads((ROOT / "docs/vectors/commands.json").read_text())
    Path("v.pub").write_text(vectors["public_key"])
    key, stream = command.Key.from_pem(vectors["public_key"]), vectors["stream"]
    datagrams = [bytes.fromhex(each["datagram"]) for each in vectors["commands"]]
    expected = [each["values"] for each in vectors["commands"]]
    assert [command.verify(each, key, stream) for each in datagrams] == expected
    assert verify(datagrams, f"--key v.pub --stream {stream} --max-age none")[0] == expected


def test_the_paper_s_example_through_a_capture():
    sent = [{"destination": "10.1.2.3", "command": "open_breaker", "parameter": 7}] * 3
    sigcast("command sign --key grid.key lines:- out.pcap", input=lines(sent))
    assert {len(datagram) for datagram in c.datagrams("out.pcap")} == {428}
    printed = sigcast("command verify --key c.pub --key grid.pub out.pcap").stdout.splitlines()
    assert [json.loads(line) for line in printed] == [{"source": "10.0.0.1"} | sent[0]] * 3
    assert "sigcast command verify" in sigcast("verify --key k.pub out.pcap", status=1).stderr


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff{ "action" : "open",\t"level":5.0,"target":"10.1.2.3", "note": null }\r\n\r\n  \n',
        '\r\r{"target":"10.1.2.3","level":5,"\\u0061ction":"open"}\r',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_way_a_file_is_saved_changes_nothing(text, encoding):
    assert verify(sign((text * 2).encode(encoding)))[0] == [OPEN | {"level": 5}] * 2


def test_bad_lines_are_named_and_the_others_are_signed():
    good = json.dumps(OPEN)
    bad = [
        (good.replace("open", "opne"), '"action" cannot be "opne"; it takes one of "close"'),
        (good[:-1] + ', "level": 64}', "an integer from 0 to 63"),
        (good[:-1] + ', "level": 1.5}', '"level" cannot be 1.5; it takes an integer'),
        (good[:-1] + ', "level": 0.99999999999999999999}', "cannot be 0.9999"),
        (good[:-1] + ', "level": 1e-400}', "cannot be 1e-400"),
        (good.replace('"north"', "null"), '"site" is missing'),
        (good[:-1] + ', "level": "1"}', '"level" cannot be "1"'),
        (good[:-1] + ', "action": "close"}', '"action" is there twice'),
        (good[:-1] + ', "colour": 1}', 'no field "colour"'),
        ('{"action": "open"}', '"target" is missing'),
        (good[:-1], "not one JSON object"),
        (good + good, "trailing"),
        ("[" * 5000, "not one JSON object"),
        ('{"level":' + "[" * 5000, "not one JSON object"),
        (" x" * 2_000_000, "64 KiB"),
    ]
    Path("in").write_text("".join(f"{line}\n{good}\n" for line, _ in bad))
    told = refusal("command sign --key c.key --report r.json lines:in lines:out").splitlines()
    for number, (_, words) in enumerate(bad):
        assert any(f"line {2 * number + 1} is" in line and words in line for line in told), words
    assert read_report("r.json")["skipped"] == len(bad)
    assert sigcast("command verify --key c.pub lines:out").stdout.count(b"\n") == len(bad)
    assert "no datagram" in refusal("command sign --key c.key lines:- lines:-", input=b"\n \n")


def test_a_burst_past_the_pool_is_signed_slowly_and_whole():
    verifier, player = device()
    signer = Service(
        f"command sign --key c.key --masks 50 lines:- {verifier.url}",
        ready="the pool is full",
        stdin=subprocess.PIPE,
    )
    signer.process.stdin.write(lines(levels(1)))
    signer.process.stdin.flush()
    player.wait_for(1)
    signer.process.stdin.write(lines(levels(400)))
    signer.process.stdin.close()
    assert 0 < signer.wait()["signed_slowly"] <= 351
    assert [json.loads(each) for each in player.wait_for(401)[1:]] == levels(400)


def test_no_mask_repeats_across_kills_standbys_and_a_restored_key():
    link, before = Tap(), Path("c.key").read_bytes()
    for round_ in range(1, 4):
        Path("c.key").write_bytes(before)
        pair = [Service(f"command sign --key c.key --masks 20 {ANY} {link.url}") for _ in range(2)]
        for signer in pair:
            send([json.dumps(OPEN).encode()] * 30, signer.port)
        link.wait_for(60 * round_)
        for signer in pair:
            signer.kill()
    c.write("all.pcap", link.close())
    shown = [json.loads(line) for line in sigcast("inspect --json all.pcap").stdout.splitlines()]
    recorded, _ = verify(link.received, "--key c.pub --max-age none")
    assert len({each["mask"] for each in shown}) == len(recorded) == 180


@pytest.mark.parametrize("clock_option", ["", "--no-clock"])
@pytest.mark.parametrize("ending", ["stop", "kill", "power cut"])
def test_no_command_is_delivered_twice_across_a_restart(ending, clock_option):
    options, old = f"--key c.pub --state state {clock_option}", sign(levels(20))
    first, player = device(options)
    send(old + old, first.port)
    player.wait_for(20)
    first.stop() if ending == "stop" else first.kill()
    if ending == "power cut":
        # What was not synced is lost, and the machine has a new boot id.
        state = json.loads(Path("state").read_text()) | {"run": "another boot"}
        Path("state").write_text(json.dumps(state))
        Path("state.mark").write_text(json.dumps(state | {"commands": {}}))
    later = clock("+11" if ending == "power cut" else "+0")
    second, replayed = device(f"{options} --max-age 1m", env=later)
    send(old + sign([OPEN], env=later), second.port)
    assert [json.loads(each) for each in replayed.wait_for(1)] == [OPEN]
    assert second.stop()["before_restart"] == 20 and len(player.close()) == 20


def test_the_lease_stays_ahead_of_an_idle_verifier_s_clock():
    verifier, _ = device()
    first = Path("state").read_text()
    wait_until(lambda: Path("state").read_text() != first)
    [(lease, _)] = json.loads(Path("state").read_text())["commands"].values()
    assert time.time() < lease / 1e6 <= time.time() + 10
    assert "another verifier" in refusal(f"command verify --key c.pub --state state {ANY}")
    verifier.kill()


def test_an_idle_verifier_gives_back_its_lease_and_a_state_far_ahead_is_named():
    device()[0].stop(status=2)
    assert json.loads(Path("state").read_text())["commands"] == {}
    verify(sign([OPEN], env=clock("+1h")), "--key c.pub --state state --max-age none")
    verifier, _ = device()
    verifier.kill()
    assert "refuses all commands" in verifier.log


def test_a_reload_can_remove_the_last_key():
    Path("trust.toml").write_text('[[key]]\nfile = "c.pub"\n')
    verifier, _ = device("--trust trust.toml --no-state")
    Path("trust.toml").write_text("")
    verifier.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in verifier.log)
    send(sign([OPEN]), verifier.port)
    assert verifier.stop(status=1)["rejected"] == {"unknown_key": 1}
    assert "at least one key" in refusal("command verify --trust trust.toml lines:-")


def test_a_state_that_is_damaged_or_cannot_be_written_stops_the_verifier():
    Path("state").write_text('{"version":1,')
    assert "no usable state" in refusal(f"command verify --key c.pub --state state {ANY}")
    os.mkdir("disk")
    verifier, player = device("--key c.pub --no-clock --state disk/state")
    shutil.rmtree("disk")
    send(sign([OPEN]), verifier.port)
    verifier.wait(2)
    assert player.close() == []


def test_skew_is_named_and_no_clock_goes_by_serials():
    old, new = sign([OPEN], env=clock("-1h")), sign(levels(1), env=clock("-30m"))
    clocked, _ = device("--key c.pub --no-state")
    send(old, clocked.port)
    assert clocked.stop(status=1)["rejected"] == {"stale": 1} and "clock skew" in clocked.log
    blind, player = device("--key c.pub --no-state --no-clock")
    send(new + old, blind.port)
    assert blind.stop(status=1)["rejected"] == {"stale": 1} and len(player.close()) == 1


def test_a_stream_s_commands_are_not_another_s():
    datagrams = sign([OPEN], "--stream east")
    assert verify(datagrams, "--key c.pub --stream west", status=1)[0] == []
    assert verify(datagrams, "--key c.pub --stream east")[0] == [OPEN]


TRUST = """
[[key]]
file = "c.pub"
may_omit = ["level"]
[key.allow]
target = ["10.1.0.0/16", "10.9.0.1"]
action = ["open", "close"]
level = { from = 0, to = 31 }
"""


def test_a_key_is_limited_to_its_values():
    Path("trust.toml").write_text(TRUST)
    allowed = [OPEN, OPEN | {"target": "10.1.255.255", "level": 31}, OPEN | {"target": "10.9.0.1"}]
    beyond = [OPEN | {"target": "10.2.0.0"}, OPEN | {"action": "raise"}, OPEN | {"level": 32}]
    delivered, report = verify(sign(allowed + beyond), "--trust trust.toml", status=1)
    assert (delivered, report["rejected"]) == (allowed, {"forbidden": 3})
    Path("trust.toml").write_text(TRUST.replace('may_omit = ["level"]', ""))
    assert verify(sign(allowed), "--trust trust.toml", status=1)[0] == allowed[1:2]
    assert "lift the limits" in refusal("command verify --trust trust.toml --key c.pub lines:-")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("action =", "acton =", 'no field "acton"'),
        ('"close"', '"shut"', 'cannot be "shut"'),
        ("10.1.0.0/16", "10.1.0.1/16", "no network"),
        ("10.1.0.0/16", "10.1.0.0/33", "no network"),
        ("to = 31", "to = 64", "0 to 63"),
        ("may_omit", 'target_fields = ["tagret"]\nmay_omit', 'no field "tagret"'),
        ("[[key]]", '[[key]]\nfile = "c.pub"\ntarget_fields = ["level"]\n[[key]]', "the same"),
        ("may_omit", 'streams = ["a*b"]\nmay_omit', "only end a name"),
        ("may_omit", "streams = []\nmay_omit", "streams is empty"),
        ("[key.allow]", "[key.alow]", "line 5"),
        ("[key.allow]", "[allow]", "line 5"),
    ],
)
def test_a_mistake_in_the_limits_is_refused(old, new, cause):
    Path("trust.toml").write_text(TRUST.replace(old, new))
    assert cause in refusal("command verify --trust trust.toml lines:-")


def test_a_new_schema_is_rolled_out_with_overlap():
    Path("trust.toml").write_text('[[key]]\nfile = "c.pub"\n')
    verifier, player = device("--trust trust.toml --state state")
    os.symlink("c.key", "current.key")
    signer = Service(f"command sign --key current.key --masks 4 {ANY} {verifier.url}")
    send([json.dumps(OPEN).encode()], signer.port)
    player.wait_for(1)
    Path("trust.toml").write_text('[[key]]\nfile = "c.pub"\n[[key]]\nfile = "grid.pub"\n')
    os.remove("current.key")
    os.symlink("grid.key", "current.key")
    for service in (verifier, signer):
        service.process.send_signal(signal.SIGHUP)
        wait_until(lambda service=service: "reloaded" in service.log)
    send([b'{"destination":"10.0.0.2","command":"stop_load","parameter":0}'], signer.port)
    send(sign([OPEN]), verifier.port)
    player.wait_for(3)
    assert (signer.stop()["delivered"], verifier.stop()["delivered"]) == (2, 3)


CLOSE = OPEN | {"action": "close"}


def in_c(*keys, **options):
    keys = keys or [parse("command_public_key", "c.pub")]
    return make(lib.sigcast_command_verifier_new, keys, len(keys), b"", *settings(**options))


def c_outcomes(verifier, datagrams):
    return [outcome for outcome, _ in c_verify_commands(verifier, datagrams)]


def public_key():
    return py.CommandPublicKey.parse(Path("c.pub").read_text())


def outcomes(verifier, datagrams):
    return [verdict.outcome for verdict in verifier.verify(datagrams)]


@pytest.mark.parametrize("options", ["--max-age 5m", "--max-age none", "--no-clock"])
def test_swapped_commands_leave_a_device_with_the_last_order(options):
    opened, closed = sign([OPEN, CLOSE])
    verifier, player = device(f"--key c.pub --state state {options}")
    send([closed, opened, closed], verifier.port)
    report = verifier.stop(status=1)
    assert (report["rejected"], report["duplicate"]) == ({"superseded": 1}, 1)
    assert [json.loads(each) for each in player.close()] == [CLOSE]
    assert "target_fields" in verifier.log


def test_targets_keep_orders_of_their_own_and_a_recording_has_none():
    Path("trust.toml").write_text('[[key]]\nfile = "c.pub"\ntarget_fields = ["target"]\n')
    other = OPEN | {"target": "10.9.9.9"}
    backwards = sign([other, OPEN, CLOSE])[::-1]
    verifier, player = device("--trust trust.toml --state state --max-age 5m")
    send(backwards, verifier.port)
    assert verifier.stop(status=1)["rejected"] == {"superseded": 1}
    assert [json.loads(each) for each in player.close()] == [CLOSE, other]
    c.write("all.pcap", backwards)
    assert sigcast("command verify --key c.pub all.pcap").stdout.count(b"\n") == 3

    key, c_key = public_key(), parse("command_public_key", "c.pub")
    field = ffi.new("char[]", b"target")
    targeted = make(lib.sigcast_command_public_key_with_target, c_key, [field], 1)
    for in_python, of_c, superseded in [
        (py.CommandVerifier([key], max_age=300), in_c(max_age=300_000_000), 2),
        (py.CommandVerifier([key], max_age=None, recorded=False), in_c(max_age=2**64 - 1), 2),
        (
            py.CommandVerifier([key.with_target(["target"])], clock=False),
            in_c(targeted, max_lag=300_000_000),
            1,
        ),
        (py.CommandVerifier([key], max_age=None), in_c(recorded=1), 0),
    ]:
        expected = ["delivered"] + ["superseded"] * superseded + ["delivered"] * (2 - superseded)
        assert outcomes(in_python, backwards) == c_outcomes(of_c, backwards) == expected


def test_a_signer_whose_clock_steps_back_is_not_superseded_by_itself():
    link = Tap()
    signer = Service(f"command sign --key c.key --masks 2 {ANY} {link.url}", env=clock("+0"))
    send([json.dumps(OPEN).encode()], signer.port)
    link.wait_for(1)
    clock("-8")
    send([json.dumps(CLOSE).encode()], signer.port)
    verifier = py.CommandVerifier([public_key()], max_age=300)
    assert outcomes(verifier, link.wait_for(2)) == ["delivered"] * 2


def test_the_output_can_carry_a_command_s_origin_and_every_refusal_can_be_logged():
    [datagram] = sign([OPEN], "--stream east")
    [shown] = verify([datagram], "--key c.pub --stream east --envelope")[0]
    millis, number = (int.from_bytes(datagram[at : at + 7], "big") for at in (8, 15))
    assert (shown["command"], shown["stream"]) == (OPEN, "east")
    assert shown["serial"] == [1000 * millis, number]
    assert public_key().id.hex().startswith(shown["key_id"]) and len(shown["key_id"]) >= 16
    assert round(1000 * datetime.fromisoformat(shown["signed_at"]).timestamp()) == millis

    verifier, _ = device("--key c.pub --state state --max-age 5m --log-refusals")
    send(sign(levels(11))[::-1] + [b"junk"] * 10, verifier.port)
    verifier.stop(status=1)
    assert verifier.log.count("as superseded") == verifier.log.count("as unsigned") == 10
    assert verifier.log.count("(from 127.0.0.1:") == 20


def under_the_mask_of(first, second):
    """`second`, as a clone of the machine that signed `first` would have signed it."""
    key, [stored] = command.Key.from_pem(Path("c.pub").read_text()), secret_bytes("c.key")
    primes = stored[5 + int.from_bytes(stored[1:5], "big") :]
    p, q = (int.from_bytes(primes[at : at + 128], "big") for at in (0, 128))
    clone = second[:15] + first[15:38] + second[38:]
    root = pow(command.decode(clone, key, "")[1], pow(3, -1, (p - 1) * (q - 1)), key.n)
    return clone[:38] + root.to_bytes(256, "big") + clone[38 + 256 :]


@pytest.mark.parametrize("ending", ["stop", "kill", "power cut"])
def test_a_key_that_uses_a_mask_twice_is_trusted_no_more(ending):
    Path("trust.toml").write_text('[[key]]\nfile = "c.pub"\n[[key]]\nfile = "grid.pub"\n')
    first, second, sound = sign([OPEN, CLOSE, OPEN])
    options = "--trust trust.toml --state state --max-age 5m"
    verifier, player = device(options)
    send([first, under_the_mask_of(first, second)], verifier.port)
    wait_until(lambda: "error: key" in verifier.log)
    assert "two different commands under one mask" in verifier.log
    verifier.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in verifier.log)
    if ending == "stop":
        send([sound], verifier.port)
        assert verifier.stop(status=1)["rejected"] == {"unsafe_key": 2}
    verifier.kill()
    if ending == "power cut":
        os.remove("state.mark")

    later = clock("+1m")
    other = {"destination": "10.0.0.2", "command": "stop_load", "parameter": 0}
    restarted, after = device(options, env=later)
    send(sign([OPEN], env=later) + sign([other], key="grid", env=later), restarted.port)
    assert restarted.stop(status=1)["rejected"] == {"unsafe_key": 1}
    assert "all its commands are refused" in restarted.log
    assert len(player.received) == len(after.wait_for(1)) == 1


def test_a_reused_mask_is_named_in_a_file_and_by_the_libraries():
    first, second, sound = sign([OPEN, CLOSE, OPEN])
    arrived = [under_the_mask_of(first, second), first, sound]
    delivered, report = verify(arrived, "--key c.pub --max-age none", status=1)
    assert (delivered, report["rejected"]) == ([CLOSE], {"unsafe_key": 2})

    key, expected = public_key(), ["delivered", "unsafe_key", "unsafe_key"]
    verdicts = py.CommandVerifier([key], max_age=300).verify(arrived)
    assert [each.outcome for each in verdicts] == c_outcomes(in_c(recorded=1), arrived) == expected
    assert (bool(verdicts[1]), verdicts[1].command, verdicts[1].key_id) == (False, None, key.id)

    in_python, of_c = py.CommandVerifier([key], max_age=None), in_c(recorded=1)
    in_python.distrust(key)
    ok(lib.sigcast_command_verifier_distrust(of_c, parse("command_public_key", "c.pub")))
    assert outcomes(in_python, [sound]) == c_outcomes(of_c, [sound]) == ["unsafe_key"]
    verdict = ffi.new("sigcast_command_verdict *")
    ok(lib.sigcast_command_verifier_verify(of_c, [view(sound)], 1, now(), verdict))
    assert bytes(verdict.key.bytes) == key.id


def mask_number(datagram):
    """When its mask was made."""
    return int.from_bytes(datagram[15:22], "big")


def test_a_signer_drops_its_masks_when_the_clock_jumps():
    link = Tap()
    signer = Service(
        f"command sign --key c.key --masks 4 {ANY} {link.url}", "pool is full", env=clock("+0")
    )
    jumped_to = now() + 30_000_000
    wait_until(lambda: signer.ports)
    clock("+30")
    send([json.dumps(OPEN).encode()], signer.port)
    assert mask_number(link.wait_for(1)[0]) > jumped_to
    wait_until(lambda: "the clock jumped" in signer.log)


def test_an_input_that_other_hosts_can_reach_is_refused():
    # The key is missing too, so that no socket would be opened in any case.
    for url in [":5000", "[::]:5000", "239.1.2.3:5000", "127.0.0.1:5000?localaddr=0.0.0.0"]:
        told = refusal(f"command sign --key missing.key udp://{url} lines:-")
        assert "?sources=" in told and "--any-source" in told
    assert "missing.key" in refusal("command sign --key missing.key udp://[::1]:5000 lines:-")


def test_a_key_counts_only_on_its_streams():
    def trust(*streams):
        tables = zip(["c", "grid"], streams, strict=True)
        Path("trust.toml").write_text("".join(f'[[key]]\nfile="{k}.pub"\n{s}\n' for k, s in tables))

    names = ["239.1.0.1:40001", "239.2.0.1:40001"]
    signed = [sign([OPEN], f"--stream {name}")[0] for name in names]
    packets = [c.ipv4(c.udp(one), name[:-6]) for one, name in zip(signed, names, strict=True)]
    Path("two.pcap").write_bytes(c.pcap([c.ethernet(packet) for packet in packets]))
    check = "command verify --trust trust.toml --envelope two.pcap"
    trust('streams = ["239.1.*"]', 'streams = ["239.2.0.1:40001"]')
    done = sigcast(check, status=1)
    assert json.loads(done.stdout)["stream"] == names[0] and "as forbidden" in done.stderr
    assert verify(signed[1:], f"--trust trust.toml --stream {names[1]}", status=1)[0] == []
    trust('streams = ["*"]', "")
    assert 'streams = ["NAME"] under grid.pub' in refusal(check)
    trust('streams = ["*"]', 'streams = ["*"]')
    assert sigcast(check).stdout.count(b"\n") == 2


def test_keys_are_explained_and_guarded():
    about = json.loads(sigcast("inspect --json grid.key").stdout)
    assert (about["bits"], about["fields"][1]["takes"]) == (3072, "an IPv4 address")
    assert sigcast("pubkey c.key").stdout == Path("c.pub").read_bytes()
    assert os.stat("c.key").st_mode & 0o777 == 0o600
    Path("cut.key").write_text(Path("c.key").read_text().replace("\nA", "\nB", 9))
    Path("big.toml").write_text("".join(f'[[field]]\nname="{n}"\ntype="ipv6"\n' for n in range(40)))
    for arguments, cause in [
        ("command sign --key cut.key lines:- lines:-", "damaged"),
        ("command sign --key k.key lines:- lines:-", "no secret key for commands"),
        ("command verify --key c.key lines:-", "no public key for commands"),
        ("command verify --key c.pub lines:- lines:grid.key", "holds a secret key"),
        ("verify --key c.pub lines:-", "sigcast command verify"),
        ("command keygen c --schema c.toml", "exists"),
        ("command keygen x --schema c.toml --bits 1024", "2048"),
        ("command keygen x --schema big.toml", "limit is 131072"),
    ]:
        assert cause in refusal(arguments)
