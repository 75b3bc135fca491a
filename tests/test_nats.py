"""nats:// against a real server, core and JetStream."""

import contextlib
import fcntl
import os
import signal
import subprocess
import time
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from pathlib import Path

import nkeys
import pytest

from messages import example, signer_of
from program import (
    ANY,
    Running,
    Service,
    Tap,
    need,
    read_report,
    refusal,
    send,
    sigcast,
    sign,
    tool,
    verify,
    wait_until,
)
from scripts import brokers
from scripts.brokers import NatsClient

JETSTREAM = "jetstream { store_dir: store }\n"


@pytest.fixture
def serve():
    need("nats-server")
    with contextlib.ExitStack() as stack:

        def start(settings=JETSTREAM):
            home = Path(f"nats-{os.urandom(4).hex()}").resolve()
            server = stack.enter_context(brokers.nats(home, settings))
            server.url = f"nats://{server.address}"
            return server

        yield start


@pytest.fixture
def nats(serve):
    server = serve()
    server.client = NatsClient(server)
    for stream in ("raw", "orders", "ok", "dead"):
        server.client.add_stream(stream)
    return server


def proof(topic, payload, name="k", **options):
    return "Sigcast-Proof", b64encode(signer_of(name).sign([(topic, payload)], **options)[0])


def numbered(count, size=0):
    return [(b"%d" % n).ljust(size, b".") for n in range(count)]


def write_lines(payloads):
    Path("in.txt").write_bytes(b"".join(payload + b"\n" for payload in payloads))


def waiting(nats, stream, group):
    info = nats.client.ask(f"CONSUMER.INFO.{stream}.{group}")
    return info["num_pending"] + info["num_ack_pending"]


def acknowledged(nats, stream, group):
    return nats.client.ask(f"CONSUMER.INFO.{stream}.{group}")["ack_floor"]["stream_seq"]


def test_lines_cross_core_nats_and_an_unaware_reader_gets_the_same(serve):
    server, sent = serve(""), numbered(3000) + [b"", "zü\r".encode()]
    reader = NatsClient(server)
    reader.subscribe("orders.*")
    verifier = Service(f"verify --key k.pub {server.url}/orders.* lines:out.txt")
    write_lines(sent)
    assert sign(f"lines:in.txt {server.url}/orders.eu")["signatures"] <= 14
    assert [message.payload for message in reader.sync()] == sent
    reader.publish("orders.eu", b"0", reader.received[0].headers)
    reader.publish(
        "orders.eu",
        b"old",
        [proof("orders.eu", b"old", now=datetime.now(UTC) - timedelta(hours=1))],
    )
    wait_until(lambda: "refused as stale" in verifier.log)
    report = verifier.stop(status=1)
    assert (report["delivered"], report["duplicate"]) == (len(sent), 1)
    assert Path("out.txt").read_bytes() == Path("in.txt").read_bytes()


def test_a_bridge_keeps_subjects_headers_and_order_and_a_group_keeps_its_place(nats):
    for n, payload in enumerate(numbered(2500)):
        nats.client.publish(f"raw.{n % 7}.x", payload, [("Kind", b"%d" % n), ("Trace", b"t")])
    nats.client.publish("raw.big", bytes(1_040_000), [("Sigcast-Id", b"false")])
    nats.client.sync()
    signing = f"--header kind '{nats.url}/raw.>?group=s&idle=1s' '{nats.url}/orders.>'"
    verifying = f"'{nats.url}/orders.>?group=v&idle=1s' '{nats.url}/ok.>'"
    assert sign(signing)["delivered"] == 2501
    assert verify(f"--header Kind {verifying}")["delivered"] == 2501
    for before, after in zip(nats.client.stored("raw"), nats.client.stored("ok"), strict=True):
        assert (after.topic, after.payload) == (f"ok{before.topic[3:]}", before.payload)
        assert [after.header(name) for name in ("Kind", "Trace", "Sigcast-Proof")] == [
            before.header("Kind"),
            before.header("Trace"),
            None,
        ]
        assert len(after.header("Sigcast-Id")) == 64
    assert (waiting(nats, "raw", "s"), waiting(nats, "orders", "v")) == (0, 0)
    assert "no message arrived" in refusal(f"verify --key k.pub {verifying}")
    unnamed = verify(f"'{nats.url}/orders.>?jetstream=true&idle=1s'", status=1)
    assert unnamed["rejected"] == {"bad_signature": 2500}
    assert "reads" in refusal(f"verify --key k.pub '{nats.url}/orders.1.x?group=v'")


def test_each_bad_proof_is_a_dead_letter_with_its_reason_and_blocks_nothing(nats):
    sigcast("keygen other")
    good = proof("orders.a", b"p")
    ancient = proof("orders.a", b"ancient", now=datetime(2001, 1, 1, tzinfo=UTC))
    bad = [
        ("unsigned", "orders.a", b"p", []),
        ("malformed", "orders.a", b"p", [good, good]),
        ("malformed", "orders.a", b"p", [(good[0], good[1] + b"A" * 60_000)]),
        ("malformed", "orders.a", b"p", [(good[0], b"\xb1\xff no text")]),
        ("wrong_stream", "orders.b", b"p", [good]),
        ("bad_signature", "orders.a", b"q", [good]),
        ("unknown_key", "orders.a", b"p", [proof("orders.a", b"p", "other")]),
        ("unsigned", "orders.a", bytes(1 << 20), []),
    ]
    nats.client.ask(
        "CONSUMER.DURABLE.CREATE.orders.v",
        stream_name="orders",
        config={
            "durable_name": "v",
            "filter_subject": "orders.*",
            "ack_policy": "explicit",
            "ack_wait": 10**9,
        },
    )
    for _, subject, payload, headers in bad:
        nats.client.publish(subject, payload, headers)
    nats.client.publish("orders.a", b"p", status=b" 409 Consumer Deleted")
    nats.client.publish("orders.a", b"p", [good, ("Nats-Expected-Stream", b"orders")])
    nats.client.publish("orders.a", b"ancient", [ancient])
    nats.client.publish("orders.a", b"odd", [proof("orders.a", b"odd"), ("Name", b"M\xfcller")])
    nats.client.sync()
    verifier = Service(
        f"verify --key k.pub '{nats.url}/orders.*?group=v' {nats.url}/ok.all"
        f" --dead-letter '{nats.url}/dead.>'"
    )
    wait_until(lambda: waiting(nats, "orders", "v") == 0)
    verifier.stop(status=1)
    assert sorted(it.payload for it in nats.client.stored("ok")) == [b"ancient", b"odd", b"p"]
    letters = nats.client.stored("dead")
    told = {(it.header("Sigcast-Reason").decode(), it.header("Sigcast-Topic")) for it in letters}
    assert told == {(reason, subject.encode()) for reason, subject, *_ in bad}
    assert len(letters) >= len(bad) + 1
    assert [it.payload for it in letters if it.header("Sigcast-Cut")] == [b""]


def test_each_route_has_its_own_repeats_and_its_own_limit_on_age(nats):
    routes = [
        ("orders.*?group=all", "ok.all"),
        ("orders.eu?group=eu", "ok.eu"),
        ("core", "ok.core"),
    ]
    streams = (f'[[stream]]\nfrom = "{nats.url}/{a}"\nto = "{nats.url}/{b}"\n' for a, b in routes)
    Path("c.toml").write_text(
        'report = "r.json"\n[[verify.key]]\nfile = "k.pub"\n' + "".join(streams)
    )
    verifier = Running("run c.toml")
    wait_until(lambda: verifier.log.count("listening on") == 3)
    long_ago = datetime.now(UTC) - timedelta(days=1)
    for topic in ("orders.eu", "orders.eu", "core"):
        nats.client.publish(topic, b"old", [proof(topic, b"old", now=long_ago)])
    nats.client.publish("core", b"new", [proof("core", b"new")])
    wait_until(lambda: len(nats.client.stored("ok")) >= 3 and "stale" in verifier.log)
    wait_until(lambda: waiting(nats, "orders", "all") + waiting(nats, "orders", "eu") == 0)
    verifier.stop(status=1)
    assert read_report("r.json")["delivered"] == 5


def test_neither_a_name_nor_a_key_s_header_escapes_the_proof(nats):
    named = f"verify --key k.pub --stream orders '{nats.url}/orders.*?group=v&idle=1s' lines:-"
    assert "could be moved" in refusal(named)
    assert "could be moved" in refusal(
        f"sign --key k.key --stream o {nats.url}/raw.a '{nats.url}/o.>'"
    )
    nats.client.publish("orders.a", b"p", [proof("orders.a", b"p"), ("kafka-key", b"victim")])
    nats.client.sync()
    report = verify(f"'{nats.url}/orders.a?group=v&idle=1s' lines:-", status=1)
    assert report["rejected"] == {"bad_signature": 1}


def test_dead_letters_stay_out_of_an_output_s_pattern_and_a_password_out_of_an_error(nats):
    verifying = f"verify --key k.pub '{nats.url}/orders.>?group=v&idle=1s'"
    for out, dead in [("ok.>", "ok.dead"), ("ok.a", "ok.*"), ("ok.*", "ok.dead.>")]:
        why = refusal(f"{verifying} '{nats.url}/{out}' --dead-letter '{nats.url}/{dead}'")
        assert "may be forged" in why
    assert "hunter2" not in refusal("sign --key k.key lines:- me:hunter2@127.0.0.1:1/orders")


def test_an_idle_input_waits_for_what_a_killed_reader_has_left(nats):
    write_lines(numbered(5))
    sign(f"lines:in.txt {nats.url}/orders.a")
    config = {"filter_subject": "orders.a", "ack_policy": "explicit", "ack_wait": 3 * 10**9}
    config["durable_name"] = "v"
    nats.client.ask("CONSUMER.DURABLE.CREATE.orders.v", stream_name="orders", config=config)
    other = NatsClient(nats)
    other.socket.sendall(b"SUB taken 9\r\n")
    other.publish("$JS.API.CONSUMER.MSG.NEXT.orders.v", b"2", reply="taken")
    wait_until(lambda: nats.client.ask("CONSUMER.INFO.orders.v")["num_ack_pending"] == 2)
    assert verify(f"'{nats.url}/orders.a?group=v&idle=500ms' lines:-")["delivered"] == 5


def test_the_shortest_idle_time_still_reads_a_whole_backlog(nats):
    write_lines(numbered(5000))
    sign(f"lines:in.txt {nats.url}/orders.a")
    for group in ("jetstream=true", "group=v"):
        assert verify(f"'{nats.url}/orders.a?{group}&idle=1ms'")["delivered"] == 5000
    assert "no message" in refusal(f"verify --key k.pub '{nats.url}/orders.a?group=v&idle=1ms'")


def test_what_an_output_cannot_carry_stays_with_the_broker_or_is_a_dead_letter(nats):
    for payload in (b"one", bytes((1 << 20) - 50), b"two\nlines"):
        nats.client.publish("raw.a", payload)
    nats.client.sync()
    signing = f"sign --key k.key '{nats.url}/raw.a?group=s&idle=2s' {nats.url}/orders.a"
    assert "--dead-letter" in refusal(signing) and waiting(nats, "raw", "s") >= 2
    sigcast(f"{signing} --dead-letter {nats.url}/dead.s")
    verifying = f"verify --key k.pub '{nats.url}/orders.a?group=v&idle=2s' lines:-"
    stopped = sigcast(verifying, status=2)
    assert "--dead-letter" in stopped.stderr and waiting(nats, "orders", "v") > 0
    # The first message is acknowledged before the stop if it comes in a batch of its own.
    again = sigcast(f"{verifying} --dead-letter {nats.url}/dead.v")
    assert set((stopped.stdout + again.stdout).split()) == {b"one"}
    letters = {(it.topic, it.header("Sigcast-Reason")) for it in nats.client.stored("dead")}
    assert letters == {("dead.s", b"unfit"), ("dead.v", b"unfit")}


def test_nothing_is_acknowledged_that_a_stalled_reader_has_not_got(nats):
    write_lines(numbered(60_000, 1000))
    sign(f"lines:in.txt {nats.url}/orders.a")
    command = f"verify --key k.pub '{nats.url}/orders.a?group=v' lines:-"
    verifier = Service(command, stdout=subprocess.PIPE)
    time.sleep(1.5)
    assert verifier.memory() < 100 << 20
    verifier.kill()
    assert waiting(nats, "orders", "v") >= 60_000 - verifier.process.stdout.read().count(b"\n")


def test_a_signer_waits_for_a_broker_that_is_down_and_loses_nothing(nats):
    signer = Service(f"sign --key k.key lines:- {nats.url}/orders.a", "writing to", stdin=-1)
    pipe, sent = signer.process.stdin, numbered(40_000, 1000)
    nats.kill()
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_NONBLOCK)
    rest, moved_at = memoryview(b"\n".join(sent) + b"\n"), time.monotonic()
    while time.monotonic() < moved_at + 1:
        with contextlib.suppress(BlockingIOError):
            rest, moved_at = rest[os.write(pipe.fileno(), rest) :], time.monotonic()
        assert len(rest) > 20 << 20, "it is not held up"
        time.sleep(0.001)
    nats.start()
    os.set_blocking(pipe.fileno(), True)
    pipe.write(rest)
    pipe.close()
    signer.wait()
    assert [message.payload for message in NatsClient(nats).stored("orders")] == sent
    assert "works again" in signer.log


def test_three_verifiers_share_a_subject_while_one_and_then_the_broker_is_killed(nats):
    sent, signer = numbered(9000), signer_of("k")
    command = f"verify --key k.pub '{nats.url}/orders.*?group=v' '{nats.url}/ok.>'"
    verifiers = [Service(command) for _ in range(3)]

    def publish(payloads):
        client, batch = NatsClient(nats), [(f"orders.{len(it)}", it) for it in payloads]
        for (subject, payload), signed in zip(batch, signer.sign(batch), strict=True):
            header = [("Sigcast-Proof", b64encode(signed))]
            client.publish(subject, b"forged " + payload, header)
            client.publish(subject, payload, header)
        wait_until(lambda: client.count("orders") == 2 * (int(payloads[-1]) + 1))

    verifiers[0].process.send_signal(signal.SIGSTOP)
    publish(sent[:3000])
    verifiers[0].kill()
    publish(sent[3000:6000])
    nats.kill()
    nats.start()
    publish(sent[6000:])
    client = NatsClient(nats)
    wait_until(lambda: client.count("ok") >= len(sent), 60)
    assert sum(verifier.stop(status=(0, 1))["delivered"] for verifier in verifiers[1:]) > 0
    assert {message.payload for message in client.stored("ok")} == set(sent)


def test_a_flow_becomes_messages_and_messages_a_flow(nats):
    player, sent = Tap(), numbered(200)
    last = Service(f"verify --key k.pub --stream s {ANY} {nats.url}/ok.a")
    onward = Service(f"sign --key k.key --stream s '{nats.url}/raw.a?group=g' {last.url}")
    middle = Service(f"verify --key k.pub '{nats.url}/orders.a?group=g' {nats.url}/raw.a")
    first = Service(f"sign --key k.key {ANY} {nats.url}/orders.a")
    Service(f"verify --key k.pub {nats.url}/orders.a {player.url}")
    send(sent, first.port)
    wait_until(lambda: nats.client.count("ok") == 200 and waiting(nats, "raw", "g") == 0)
    assert [message.payload for message in nats.client.stored("ok")] == sent == player.wait_for(200)
    for service in (first, middle, onward, last):
        assert service.stop()["delivered"] == 200


def test_a_configuration_reads_two_brokers_and_follows_a_list_without_loss(nats, serve):
    other = serve("")
    for name in ("root", "next"):
        sigcast(f"keygen {name}")

    def sign_list(names, ends="1h"):
        tables = (f'[[key]]\nfile = "{name}.pub"\nstreams = ["orders.*"]\n' for name in names)
        Path("l.toml").write_text("".join(tables))
        sigcast(f"trust sign --key root.key l.toml l.list --ends {ends}")

    def publish(client, payload, name):
        client.publish("orders.a", payload, [proof("orders.a", payload, name)])
        client.sync()

    sign_list(["k"])
    Path("v.toml").write_text(f"""
        [verify]
        trust = "l.list"
        root = "root.pub"
        [[stream]]
        from = ["{nats.url}/orders.*?group=v", "{other.url}/orders.*"]
        to = "lines:out.txt"
    """)
    verifier = Service("run v.toml")
    sign_list(["k", "next"], "3s")
    publish(nats.client, b"early", "next")
    publish(NatsClient(other), b"core", "k")
    wait_until(lambda: "no key is trusted until" in verifier.log)
    publish(nats.client, b"held", "k")
    time.sleep(0.5)
    assert sorted(Path("out.txt").read_text().split()) == ["core", "early"]
    sign_list(["k"])
    wait_until(lambda: "held" in Path("out.txt").read_text())
    assert verifier.stop()["delivered"] == 3


class Outage:
    """Verifiers whose list is gone, each with a group and an output under its own name."""

    def __init__(self, nats, other_inputs=(), **settings):
        self.nats, self.other_inputs, self.trust = nats, other_inputs, "l.list"
        for name in ("root", "next", "stranger"):
            sigcast(f"keygen {name}")
        self.sign_list("k")
        self.verifiers = {}
        for name, more in settings.items():
            self.configure(name, more)
            self.verifiers[name] = Service(f"run {name}.toml")
        os.remove("l.list")
        for verifier in self.verifiers.values():
            wait_until(lambda one=verifier: "in force is still" in one.log)

    def configure(self, name, more):
        inputs = [f"{self.nats.url}/orders.*?group={name}", *self.other_inputs]
        stream = f'[[stream]]\nfrom = {inputs}\nto = "lines:{name}"'
        Path(f"{name}.toml").write_text(
            f'{more}\nverify.trust = "{self.trust}"\nverify.root = "root.pub"\n{stream}'
        )

    def sign_list(self, *names):
        tables = (f'[[key]]\nfile = "{name}.pub"\nstreams = ["orders.*"]\n' for name in names)
        Path("l.toml").write_text("".join(tables))
        sigcast("trust sign --key root.key l.toml l.list")

    def publish(self, *signers):
        for payload, name in zip(numbered(len(signers)), signers, strict=True):
            self.nats.client.publish("orders.a", payload, [proof("orders.a", payload, name)])
        self.nats.client.sync()

    def holds(self, name):
        wait_until(lambda: "wait with their broker" in self.verifiers[name].log)
        return self.verifiers[name]

    def delivers(self, name, payloads):
        wait_until(lambda: Path(name).read_text().split() == list(payloads))
        return self.verifiers[name]


def test_a_new_key_s_messages_wait_with_the_broker_while_the_list_cannot_be_fetched(nats):
    burying = f'dead_letter = "{nats.url}/dead.a"'
    outage = Outage(
        nats, patient="", stopped="", told="", burying=burying, young='verify.max_age = "1h"'
    )
    outage.publish("k", "next", "stranger", "k")
    assert outage.holds("stopped").stop()["rejected"] == {}
    assert waiting(nats, "orders", "stopped") >= 3
    outage.configure("told", burying)
    outage.holds("told").process.send_signal(signal.SIGHUP)
    for name in ("burying", "young", "told"):
        assert outage.delivers(name, "03").stop(status=1)["rejected"] == {"unknown_key": 2}

    outage.holds("patient")
    outage.sign_list("k", "next")
    report = outage.delivers("patient", "013").stop(status=1)
    assert (report["rejected"], report["duplicate"]) == ({"unknown_key": 1}, 0)
    assert waiting(nats, "orders", "patient") == 0


def test_core_nats_goes_on_beside_the_messages_that_wait(nats):
    outage = Outage(nats, [f"{nats.url}/orders.core"], v="")
    outage.publish("next")
    outage.holds("v")
    outage.publish("next", "next")
    # The stream keeps this subject too, so these come once more when the rest do.
    for payload, name in [(b"x", "stranger"), (b"core", "k")]:
        nats.client.publish("orders.core", payload, [proof("orders.core", payload, name)])
    nats.client.sync()
    outage.delivers("v", ["core"])
    outage.sign_list("k", "next")
    verifier = outage.delivers("v", ["core", *"001"])
    wait_until(lambda: acknowledged(nats, "orders", "v") == 5)
    report = verifier.stop(status=1)
    assert (report["rejected"], report["duplicate"]) == ({"unknown_key": 2}, 1)
    assert [each["lost"] for each in report["inputs"]] == [0, 0]
    assert "the messages that waited go on" in verifier.log


def test_each_output_gets_a_message_once_by_any_route_and_across_a_reload(nats):
    def configure(*outputs):
        streams = (
            f'[[stream]]\nfrom = "{nats.url}/orders.*?group={group}"\nto = {to}\n'
            for group, to in zip("ab", outputs, strict=True)
        )
        Path("v.toml").write_text('[[verify.key]]\nfile = "k.pub"\n' + "".join(streams))

    def publish(message, number):
        nats.client.publish("orders.a", *message)
        nats.client.sync()
        for group in "ab":
            wait_until(lambda it=group: acknowledged(nats, "orders", it) == number)

    first, second = ((it, [proof("orders.a", it, "k")]) for it in (b"first", b"second"))
    configure(["lines:x", "lines:y"], ["lines:y"])
    verifier = Service("run v.toml")
    publish(first, 1)
    configure(["lines:z", "lines:y", "lines:x"], ["lines:x", "lines:z"])
    verifier.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in verifier.log)
    publish(first, 2)
    publish(second, 3)
    verifier.stop()
    assert [Path(name).read_text() for name in "xyz"] == ["first\nsecond\n"] * 3

    Path("v.toml").write_text(Path("v.toml").read_text().replace("group=b", "group=a"))
    assert "read twice by one group" in refusal("run --check v.toml")


def test_a_reload_with_a_new_token_for_the_list_releases_no_held_message(nats, site):
    outage = Outage(nats)
    outage.sign_list("k")
    site.content, outage.trust = Path("l.list").read_bytes(), site.url
    outage.configure("v", "")
    verifier = outage.verifiers["v"] = Service("run v.toml")
    site.content = None
    outage.publish("next")
    outage.holds("v")
    outage.trust += "new"
    outage.configure("v", "")
    verifier.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in verifier.log)
    outage.sign_list("next")
    site.content = Path("l.list").read_bytes()
    assert outage.delivers("v", "0").stop()["rejected"] == {}


def test_a_held_message_obeys_the_next_list_and_is_no_repeat_if_that_refuses_it(nats):
    outage = Outage(nats, v="")
    outage.verifiers["v"].process.send_signal(signal.SIGSTOP)
    outage.publish("next", "k")
    outage.verifiers["v"].process.send_signal(signal.SIGCONT)
    verifier = outage.holds("v")
    outage.sign_list("next")
    wait_until(lambda: "refused as unknown_key" in verifier.log)
    outage.sign_list("next", "k")
    wait_until(lambda: verifier.log.count("trusting the list") == 3)
    for again in nats.client.stored("orders"):
        nats.client.publish(again.topic, again.payload, again.headers)
    nats.client.sync()
    assert outage.delivers("v", "01").stop(status=1)["duplicate"] == 1


def test_logins_and_tls_work_and_no_secret_is_shown(serve):
    name = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    tool(
        f"openssl req -x509 -newkey ed25519 -nodes -keyout t.key -out t.crt {name}"
        " -addext basicConstraints=CA:FALSE"
    )
    seed = nkeys.encode_seed(os.urandom(32), nkeys.PREFIX_BYTE_USER)
    Path("user.nk").write_bytes(seed + b"\n")
    Path("password").write_bytes("hunter2@/\r\n".encode("utf-16"))
    server = serve(f"""
        tls {{ cert_file: "../t.crt", key_file: "../t.key" }}
        authorization {{ users: [
            {{ user: me, password: "hunter2@/" }}
            {{ nkey: {nkeys.from_seed(bytearray(seed)).public_key.decode()} }}
            {{ user: narrow, password: hunter2, permissions: {{ publish: "mine.*" }} }}
        ] }}
    """)
    at, core = server.address, "ca=t.crt&jetstream=false"
    verifier = Service(
        f"verify --key k.pub 'nats://me:hunter2%40%2F@{at}/*.a?ca=t.crt' lines:out --metrics 0"
    )
    write_lines([b"m"])
    for url in [
        f"nats://me@{at}/b.a?ca=t.crt&password_file=password",
        f"nats://{at}/b.a?ca=t.crt&creds=user.nk",
        f"nats://narrow:hunter2@{at}/mine.a?{core}",
    ]:
        sign(f"lines:in.txt '{url}'")
    wait_until(lambda: verifier.scrape()["sigcast_delivered_total"] == 3)
    shown = [str(verifier.scrape()), str(verifier.stop()), verifier.log]
    for url, cause in [
        (f"nats://me:hunter2@{at}/a?ca=t.crt", "refuses the login"),
        (f"nats://me:hunter2%40%2F@{at}/a", "?ca=FILE"),
        (f"nats://narrow:hunter2@{at}/yours.a?{core}", "ermissions"),
        (f"nats://narrow:hunter2@{at}/mine.a?ca=t.crt", "jetstream=false"),
        (f"nats://me:hunter2/@{at}/a", "%2F"),
        (f"nats://me:hunter2@{at}/a?password=hunter2", "password_file"),
        (f"nats:/me:hunter2@{at}/a", "nats://HOST"),
        (f"amqp://me:hunter2@{at}/a", "not supported"),
    ]:
        shown.append(refusal(f"sign --key k.key lines:in.txt '{url}'"))
        assert cause in shown[-1], url
    Path("v.toml").write_text(
        f'[sign]\nkey = "k.key"\n[[stream]]\nfrom = "nats://me:hunter2@{at}/a b"'
    )
    shown += [refusal("run v.toml"), refusal(f"verify --key k.pub a b nats://me:hunter2@{at}/a")]
    assert "hunter2" not in "".join(shown)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sign --key k.key lines:- URL/a.*", "must name one topic"),
        ("sign --key k.key 'URL/a.>' 'URL/a.signed.>'", "read again"),
        ("sign --key k.key lines:- URL/a lines:out", "different ways"),
        ("sign --key k.key lines:- URL/a?group=g", "is an output"),
        ("sign --key k.key lines:- URL/a --header Nats-Msg-Id", "cannot be signed"),
        ("verify --key k.pub URL", "names no topic"),
        ("verify --key k.pub URL/a --dead-letter URL/a", "read again"),
        ("verify --key k.pub URL/a URL/b --dead-letter URL/b", "both an output"),
        ("verify --key k.pub URL/a --dead-letter lines:dead", "a broker's topic"),
        ("verify --key k.pub URL/a --state state", "--state is for flows"),
        ("verify --key k.pub lines:- --header a", "a broker"),
    ],
)
def test_what_cannot_work_is_refused_before_any_connection(arguments, cause):
    assert cause in refusal(arguments.replace("URL", "nats://127.0.0.1:1"))


def test_memory_does_not_grow_with_the_topics(nats):
    signer, count = signer_of("k"), 100_000
    verifier = Service(f"verify --key k.pub '{nats.url}/orders.*?group=v' '{nats.url}/nowhere.>'")
    for first in range(0, count, 250):
        batch = [(f"orders.{n}", b"p") for n in range(first, first + 250)]
        for (subject, payload), signed in zip(batch, signer.sign(batch), strict=True):
            nats.client.publish(subject, payload, [("Sigcast-Proof", b64encode(signed))])
    wait_until(
        lambda: nats.client.count("orders") == count and not waiting(nats, "orders", "v"), 90
    )
    assert verifier.stop()["delivered"] == count and verifier.peak < 64 << 20


def test_the_example_with_the_usual_client(serve):
    assert example("nats", serve("")) == ["delivered", "delivered", "unsigned"]
