"""Trust lists in the program: signing them, every verifier under one, and following one live."""

import json
import signal
import time
from pathlib import Path

import pytest

from bindings import py
from program import ANY, Running, Service, read_report, refusal, send, sigcast, wait_until
from receipts import Server

TRUST = "--trust l.list --root root.pub"


@pytest.fixture(autouse=True)
def root(workdir):
    sigcast("keygen root")
    sigcast("keygen next")


def key(name, more=""):
    return f'[[key]]\nfile = "{name}.pub"\n{more}\n'


def revoked(name, more=""):
    return f'[[revoked]]\nfile = "{name}"\n{more}\n'


def sign_list(text, options="", by="root"):
    Path("l.toml").write_text(text)
    out = "l.list" if by == "root" else f"{by}.list"
    sigcast(f"trust sign --key {by}.key l.toml {out} {options}")
    return Path(out).read_bytes()


def packets(name, payloads, stream="s"):
    return py.Signer(py.SecretKey.parse(Path(f"{name}.key").read_bytes()), stream).sign(payloads)


def refusals(arguments, status=(0, 1)):
    sigcast(f"{arguments} --report r.json", status=status)
    return read_report("r.json")["rejected"]


@pytest.mark.parametrize("name", ["north.x", "app"])
def test_a_key_of_one_log_vouches_for_its_rotations_and_for_no_other_log(name):
    Path(name).write_text("forged\n")
    sigcast(f"log sign --key k.key {name}")
    sign_list(key("k", f'streams = ["{name}"]'))
    Path(name).rename(f"{name}-20270102")
    sigcast(f"log verify {TRUST} {name}-20270102")
    Path(f"{name}-20270102").rename("app.log")
    assert (
        'not trusted for "app.log"'
        in sigcast(f"log verify {TRUST} app.log", status=1).stdout.decode()
    )
    sigcast("log verify --key k.pub app.log")
    sigcast(f"log verify {TRUST} --trust-replicas app.log", status=1)


def test_a_reload_takes_a_new_token_but_no_earlier_list(site):
    def reload(trust):
        Path("c.toml").write_text(
            f'[verify]\ntrust = "{trust}"\nroot = "root.pub"\n'
            f'[[stream]]\nname = "s"\nfrom = "{ANY}"\nto = "lines:-"\n'
        )

    Path("old.list").write_bytes(sign_list(key("k"), "--serial 1"))
    site.content = sign_list(key("next"), "--serial 2")
    url = f"http://127.0.0.1:{site.server_port}/l.list?token="
    reload(url + "first")
    verifier = Running("run c.toml")
    reload(url + "second")
    verifier.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in verifier.log)
    assert site.asked.endswith("second")
    reload("old.list")
    verifier.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "earlier serial 1, and 2 is in force" in verifier.log)


def test_slips_that_would_leave_a_revoked_key_trusted_are_caught():
    earlier = sign_list(key("k"))
    Path("l.toml").write_text(key("k") + '[[revoked]]\nkey_id = "0123456789abcdef"\n')
    assert "check --key" in refusal("trust sign --key next.key l.toml l.list")
    assert "none of the list's" in sigcast("trust sign --key root.key l.toml l.list").stderr
    Path("l.list").write_bytes(earlier + Path("l.list").read_bytes())
    assert "several trust lists" in refusal(f"verify {TRUST} lines:l.toml")


def test_flows_logs_and_evidence_obey_one_list():
    Path("north.log").write_text("one\ntwo\n")
    sigcast("sign --key k.key --stream north.1 lines:north.log lines:signed")
    sigcast("log sign --key k.key north.log")
    sign_list(key("next") + key("k", 'streams = ["north*"]'))
    sigcast(f"evidence export {TRUST} --stream north.1 lines:signed --frame 2 packet.proof")
    sigcast(f"log export {TRUST} north.log --line 2 line.proof")
    for text, reason in [
        (key("k", 'streams = ["north*"]'), None),
        (key("k", 'streams = ["north"]'), "forbidden"),
        (key("k", "not_after = 2020-01-01"), "outside_validity"),
        (key("k", "not_after = 2020-01-01") + key("k", 'streams = ["n*"]'), None),
        (key("k") + revoked("k.pub"), "outside_validity"),
        (key("next"), "unknown_key"),
    ]:
        sign_list(text)
        for trust in (TRUST, "--trust l.toml"):
            found = refusals(f"verify {trust} --stream north.1 lines:signed", int(bool(reason)))
            assert list(found) == [reason] * bool(reason)
            sigcast(f"log verify {trust} north.log", status=int(bool(reason)))
            for proof in ("packet.proof", "line.proof"):
                said = sigcast(f"evidence verify {trust} --json {proof}", status=int(bool(reason)))
                assert json.loads(said.stdout).get("reason") == reason


def test_an_ended_list_serves_what_is_stored_and_nothing_live():
    Path("in").write_text("one\n")
    sigcast("sign --key k.key lines:in lines:signed")
    sign_list(key("k"), "--ends 2020-02-03")
    assert "ended at 2020-02-03" in sigcast(f"verify {TRUST} lines:signed").stderr
    assert "ended at 2020-02-03" in refusal(f"verify {TRUST} {ANY}")
    assert "ended at" in refusal(f"receipt get {TRUST} --server 127.0.0.1:1 in")


def test_a_forward_secure_key_keeps_only_the_periods_before_its_theft():
    sigcast("keygen f --forward --period 1h --lifetime 1d")
    Path("in").write_text("one\n")
    sigcast("sign --key f.key lines:in lines:signed")
    for more, status in [("from_period = 1", 0), ("from_period = 0", 1), ("", 1)]:
        sign_list(key("f") + revoked("f.pub", more))
        sigcast(f"verify {TRUST} lines:signed", status=status)
    # An id does not show that its key has no periods, which is then wholly revoked.
    sigcast("sign --key k.key lines:in lines:signed")
    short = json.loads(sigcast("inspect --json k.pub").stdout)["key_id"]
    sign_list(key("k") + f'[[revoked]]\nkey_id = "{short.upper()}"\nfrom_period = 9\n')
    sigcast(f"verify {TRUST} lines:signed", status=1)


def test_a_stolen_replica_is_revoked_by_its_file_or_by_a_receipt():
    sigcast("receipt delegate --key k.key east")
    Path("bid").write_text("41")
    sign_list(key("k", 'streams = ["receipts"]'))
    server = Server("--issue-log issued", key="east.key")
    sigcast(f"receipt get {TRUST} --server {server.http} bid")
    shown = json.loads(sigcast(f"receipt verify {TRUST} --json bid").stdout)
    for table in (revoked("east.key"), f'[[revoked]]\nkey_id = "{shown["replica_key_id"]}"'):
        sign_list(key("k") + table)
        assert "revoked" in sigcast(f"receipt verify {TRUST} bid", status=1).stderr
    sigcast(f"receipt get {TRUST} --server {server.http} --force bid", status=1)
    server.stop()
    sigcast("receipt verify-log --key k.pub issued")
    sigcast(f"receipt verify-log {TRUST} issued", status=1)
    sigcast(f"log verify {TRUST} --trust-replicas issued", status=1)


def test_a_command_key_keeps_its_limits_in_a_signed_list_and_can_be_revoked_live():
    fields = '[[field]]\nname = "level"\nrange = [0, 9]\n'
    Path("schema.toml").write_text(fields)
    sigcast("command keygen c --schema schema.toml --bits 2048")
    tables = key("k") + key("c", "allow.level = { from = 2, to = 4 }")
    sign_list(tables)
    signer = py.CommandSigner(py.CommandSecretKey.parse(Path("c.key").read_bytes()), masks=0)
    verifier = Service(f"command verify {TRUST} {ANY} lines:out")
    send(signer.sign([{"level": 5}, {"level": 3}]), verifier.port)
    wait_until(lambda: Path("out").read_text() == '{"level":3}\n')
    sign_list(tables + revoked("c.pub"), f"--serial {2**63}")
    wait_until(lambda: str(2**63) in verifier.log)
    send(signer.sign([{"level": 3}]), verifier.port)
    assert verifier.stop(status=1)["rejected"] == {"forbidden": 1, "outside_validity": 1}


def test_no_old_wrong_or_missing_list_widens_trust_even_after_a_restart(site):
    first, second = (
        sign_list(key("k"), "--serial 1"),
        sign_list(key("next"), "--serial 2 --ends 1h"),
    )
    forged, site.content = sign_list(key("k"), "--serial 3", by="next"), second
    Path("l.list").write_bytes(second)

    def refuses_the_old_key(trust, meddle=lambda _: None):
        verifier = Service(f"verify {trust} --stream s {ANY} --metrics 0")
        meddle(verifier)
        send(packets("k", [b"old"]) + packets("next", [b"new"]), verifier.port)
        report = verifier.stop(status=1)
        assert (report["delivered"], report["trust_list"]["serial"]) == (1, 2)
        assert "hunter2" not in verifier.log
        return verifier.log

    def meddle(verifier):
        for content, said in [
            (first, "earlier serial"),
            (forged, "check --root"),
            (second[:99], "cut"),
        ]:
            Path("l.list").write_bytes(content)
            wait_until(lambda said=said: said in verifier.log)
        Path("l.list").write_bytes(first)
        verifier.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reloaded" in verifier.log)
        assert verifier.scrape()["sigcast_trust_failures_total"] >= 3

    refuses_the_old_key(TRUST, meddle)
    assert "earlier serial" in refuses_the_old_key(TRUST)
    refuses_the_old_key(site.trust)
    for site.content, said in [(first, "earlier serial"), (forged, "--root"), (None, "503")]:
        assert said in refuses_the_old_key(site.trust)


def test_a_live_verifier_trusts_nothing_after_the_end_and_goes_on_with_the_next_list():
    sign_list(key("k"), "--ends 3s")
    verifier = Service(f"verify {TRUST} --stream s {ANY} lines:out")
    wait_until(lambda: "no key is trusted until" in verifier.log)
    send(packets("k", [b"late"]), verifier.port)
    wait_until(lambda: "outside_validity" in verifier.log)
    sign_list(key("k"))
    wait_until(lambda: verifier.log.count("trusting the list") == 2)
    send(packets("k", [b"renewed"]), verifier.port)
    verifier.stop(status=1)
    assert Path("out").read_text() == "renewed\n"


def test_twenty_verifiers_follow_a_rotation_and_a_revocation_from_one_url(site):
    site.content, sent = sign_list(key("k"), "--serial 1"), []
    fleet = [Service(f"verify {site.trust} --stream s {ANY} --metrics 0") for _ in range(20)]
    ports = [verifier.port for verifier in fleet]

    def broadcast(name):
        sent.append(name)
        datagrams = packets(name, [b"%d" % len(sent)])
        for port in ports:
            send(datagrams, port)

    def publish(text, serial, name):
        """The flow goes on under this key until each verifier shows the serial."""
        site.content = sign_list(text, f"--serial {serial}")
        for verifier in fleet:
            while verifier.scrape()["sigcast_trust_serial"] != serial:
                assert len(sent) < 1000
                broadcast(name)
                time.sleep(0.05)

    publish(key("k") + key("next"), 2, "k")
    broadcast("next")
    publish(key("k") + key("next") + revoked("k.pub"), 3, "next")
    counts = [sent.count("k"), sent.count("next")]
    broadcast("k")
    wait_until(lambda: site.unchanged > 0)
    for verifier in fleet:
        report = verifier.stop(status=1)
        assert [own["delivered"] for own in report["keys"]] == counts
        assert report["rejected"] == {"outside_validity": 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no [[key]]"),
        (key("root"), "its own list"),
        (key("k", 'streams = ["prices.>"]'), "a * at the end"),
        (key("k", 'stream = ["a"]'), "line 3"),
        (key("k", "allow.level = 1"), "command keygen"),
        (revoked("k.pub", "from_period = 1"), "forward-secure"),
        ('[[revoked]]\nkey_id = "abcd"', "16 to 64"),
        ('[[key]]\nfile = "k.key"', "found a secret key"),
    ],
)
def test_a_mistake_in_a_trust_file_is_named(text, cause):
    Path("l.toml").write_text(text)
    assert cause in refusal("trust sign --key root.key l.toml l.list")


def test_a_wrong_set_up_is_an_error(site):
    signed = sign_list(key("k"))
    assert "higher --serial" in refusal("trust sign --key root.key l.toml l.list --serial 1")
    for out in ("l.toml", "k.pub", "next.key"):
        refusal(f"trust sign --key root.key l.toml {out}")
    site.content = b"<html>Sign in</html>"
    for trust, cause in [
        ("--trust l.list", "--root"),
        ("--trust l.toml --root root.pub", "trust sign"),
        ("--trust l.list --root k.pub", "check --root"),
        (f"{TRUST} --key root.pub", "cannot be used with"),
        (site.trust, "no signed trust list"),
        (site.trust.split(" --root")[0], "must be signed"),
    ]:
        said = refusal(f"verify {trust} {ANY}")
        assert cause in said and "hunter2" not in said
    Path("l.list").write_text(signed.decode().replace("\n", "\r\n"), "utf-16")
    shown = json.loads(sigcast("inspect --json l.list").stdout)
    assert (shown["verified"], shown["keys"][0]["streams"]) == (False, ["*"])
    Service(f"verify {TRUST} {ANY}")


def test_joined_files_hide_no_revocation():
    old = sign_list(key("k")).decode()
    new = sign_list(key("k") + revoked("k.pub")).decode()
    for content in [
        old.encode() + new.encode("utf-16"),
        old.encode("utf-16") + new.encode(),
        new.encode("utf-16-le"),
    ]:
        Path("l.list").write_bytes(content)
        assert "byte-order mark" in refusal(f"verify {TRUST} lines:l.toml")
    Path("l.toml").write_bytes(key("k").encode("utf-16") + revoked("k.pub").encode("utf-16"))
    sigcast("sign --key k.key lines:k.pub lines:signed")
    assert list(refusals("verify --trust l.toml lines:signed")) == ["outside_validity"]
