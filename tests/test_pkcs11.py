"""Keys in a hardware module, against SoftHSM."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

import captures as c
from program import ANY, ROOT, Service, Tap, payloads, refusal, send, sigcast, tool, wait_until
from receipts import Server, burst
from reference import flow
from reference.schemes import PublicKey

PIN = "31;4&15"
MODULE = "module-name=softhsm2"
URI = f"pkcs11:token=My%20studio;object=cam?{MODULE}"


@pytest.fixture(autouse=True)
def token(workdir, monkeypatch):
    Path("tokens").mkdir()
    Path("softhsm.conf").write_text(f"directories.tokendir = {Path('tokens').resolve()}\n")
    monkeypatch.setenv("SOFTHSM2_CONF", str(Path("softhsm.conf").resolve()))
    tool(f"softhsm2-util --init-token --free --label 'My studio' --pin '{PIN}' --so-pin 271828")
    Path("pin").write_text(f"{PIN}\r\n")


def make(scheme="ed25519", name="cam"):
    uri = URI.replace("cam", name)
    sigcast(f"keygen {name} --scheme {scheme} --pkcs11 '{uri}&pin-value=31%3B4%2615'")
    return PublicKey.from_pem(Path(f"{name}.pub").read_text())


@pytest.mark.parametrize("scheme", ["ed25519", "p256", "rsa --bits 2048"])
def test_a_key_made_in_the_module_signs_once_a_block(scheme):
    public, sent = make(scheme), payloads(640, 100)
    assert Path("cam.key").read_text() == f"{URI}\n"
    assert json.loads(sigcast("inspect --json cam.key").stdout) == {
        "type": "pkcs11_key",
        "uri": URI,
    }
    c.write("in.pcap", sent)
    for key in ("cam.key --passphrase-file pin --threads 2", f"'{URI}&pin-source=file:pin'"):
        said = sigcast(f"sign --key {key} --stream s --block 32 in.pcap out.pcap").stderr
        assert "with 20 signatures" in said
        assert [flow.verify(packet, public, "s").data for packet in c.datagrams("out.pcap")] == sent
    sigcast("verify --key cam.pub --stream s out.pcap")
    assert "never overwrites" in refusal(f"keygen again --pkcs11 '{URI}' --passphrase-file pin")


@pytest.mark.parametrize("scheme", ["p256", "rsa --bits 2048"])
def test_an_imported_key_is_found_by_its_id(scheme):
    sigcast(f"keygen mine --scheme {scheme}")
    tool(f"softhsm2-util --import mine.key --token 'My studio' --label x --id a1b2 --pin '{PIN}'")
    printed = sigcast(f"pubkey 'pkcs11:id=%A1%b2?{MODULE}' --passphrase-file pin").stdout
    assert printed == Path("mine.pub").read_bytes()


def test_each_mistake_is_named_and_no_pin_is_shown():
    make()
    make(name="other")
    Path("wrong").write_text("wrong")
    for key, reason in [
        (f"{URI}&pin-value=sesame", "the PIN is wrong"),
        (f"{URI}&pin-source=wrong", "the PIN is wrong"),
        (f"{URI}?pin-value=sesame", "runs into the PIN"),
        ("pkcs:token=a?pin-value=sesame", "starts with pkcs11:"),
        (f"{URI}&pin=sesame", "none of RFC 7512's"),
        (f"pkcs11:token=absent;pin-value=sesame?{MODULE}", "the module has `My studio`"),
        (f"pkcs11:object=absent?{MODULE}", "no such secret key"),
        (f"pkcs11:?{MODULE}", "2 keys match"),
        ("pkcs11:?module-path=absent.so&pin-value=sesame", "cannot find the module"),
        ("pkcs11:?module-path=pin", "no PKCS#11 module"),
        ("pkcs11:?module-name=absent", "module-path="),
    ]:
        flag = "" if "pin" in key else "--passphrase-file pin"
        said = refusal(f"sign --key '{key}' {flag} lines:- lines:-")
        assert reason in said and "sesame" not in said
    for command in ("verify lines:- --key", "inspect"):
        said = refusal(f"{command} '{URI}&pin-value=sesame'")
        assert "sigcast pubkey" in said and "sesame" not in said
    assert "--passphrase-file" in refusal("pubkey cam.key", start_new_session=True)
    assert "Ed25519, P-256 or RSA" in refusal(
        f"keygen e --scheme effs --pkcs11 '{URI.replace('cam', 'e')}' --passphrase-file pin"
    )


def test_a_module_that_goes_away_stops_the_signer_and_nothing_leaves_unsigned():
    public, wire = make("p256"), Tap()
    signer = Service(f"sign --key cam.key --passphrase-file pin --stream s {ANY} {wire.url}")
    send([b"before"], signer.port)
    wire.wait_for(1)
    shutil.rmtree("tokens")
    send([b"after"], signer.port)
    assert signer.process.wait(20) == 2
    assert "signed 1 payload as" in signer.log
    assert "has gone away" in signer.log and "object=cam" in signer.log
    assert [flow.verify(packet, public, "s").data for packet in wire.close()] == [b"before"]


def test_a_reload_changes_to_another_key_of_the_token_without_the_pin():
    keys, wire = [make(), make("p256", "next")], Tap()
    Path("etc").mkdir()
    config = f'[sign]\nkey = "{URI}"\npassphrase_file = "../pin"\n'
    config += f'[[stream]]\nname = "s"\nfrom = "{ANY}"\nto = "{wire.url}"\n'
    Path("etc/s.toml").write_text(config)
    signer = Service("run etc/s.toml")
    send([b"0"], signer.port)
    wire.wait_for(1)
    Path("pin").unlink()
    Path("etc/s.toml").write_text(config.replace("=cam", "=next"))
    signer.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in signer.log)
    send([b"1"], signer.port)
    pairs = zip(wire.wait_for(2), keys, strict=True)
    assert [flow.verify(packet, key, "s").data for packet, key in pairs] == [b"0", b"1"]


def test_a_module_s_key_signs_a_log():
    make()
    Path("app.log").write_text("one\ntwo\n")
    sigcast("log sign --key cam.key --passphrase-file pin app.log")
    assert "2 lines verified" in sigcast("log verify --key cam.pub app.log").stderr


def test_the_benchmark_takes_a_module_s_key():
    make("p256")
    [row] = json.loads(sigcast("bench --quick --json --key cam.key --passphrase-file pin").stdout)
    assert "p256" in row["name"] and row["unit"] == "per_second"


def test_a_key_file_keeps_its_pin_file_from_any_directory_and_from_being_overwritten():
    sigcast(f"keygen cam --pkcs11 '{URI}&pin-source=pin'")
    Path("cam.key").write_text(f"# the studio\n\n{Path('cam.key').read_text()}# rotated yearly\n")
    assert sigcast("pubkey ../cam.key", cwd="tokens").stdout == Path("cam.pub").read_bytes()
    assert "pin" in refusal("sign --key cam.key lines:- lines:pin", input=b"x\n")
    assert Path("pin").read_text().strip() == PIN
    assert "sigcast pubkey" in refusal("verify --key cam.key lines:-")
    assert "sesame" not in refusal(f"keygen '{URI}&pin-value=sesame'")


def test_a_module_s_key_issues_receipts_delegates_and_tells_the_time():
    key = make()
    sigcast("receipt delegate --key cam.key --passphrase-file pin replica")
    for secret in ("replica.key", "cam.key --passphrase-file pin"):
        server = Server("--roughtime 0", key=secret)
        assert {request.check(body, key).count for request, _, body, _ in burst(server, 20)} == {20}
        sigcast(f"time --key cam.pub 127.0.0.1:{server.port}")
    shutil.rmtree("tokens")
    assert server.receipt()[0] == 503
    server.wait(status=2)
    assert "has gone away" in server.log


@pytest.fixture
def quirky():
    """The flags for a key on a module that has the habits of quirky_module.c."""
    softhsm = next(Path("/usr").glob("lib*/**/libsofthsm2.so"))
    tool(f"""cc -shared -fPIC '-DSOFTHSM="{softhsm}"' {ROOT}/tests/quirky_module.c -o quirky.so""")
    Path("logins").touch()
    return f"'{URI.replace(MODULE, 'module-path=quirky.so')}' --passphrase-file pin"


def logins():
    return Path("logins").stat().st_size


def test_a_stored_pin_is_tried_neither_twice_nor_as_the_final_try(quirky):
    make()
    Path("final-try").touch()
    assert "would lock the token" in refusal(f"pubkey {quirky}") and logins() == 0
    Path("final-try").unlink()
    Path("pin").write_text("wrong")
    assert all("the PIN is wrong" in refusal(f"pubkey {quirky}") for _ in range(3))
    assert logins() == 1
    Path("pin").write_text(PIN)
    assert sigcast(f"pubkey {quirky}").stdout == Path("cam.pub").read_bytes()
    assert not list(Path(os.environ["XDG_STATE_HOME"]).rglob("wrong-pins-*"))


def test_a_pin_whose_outcome_a_kill_has_hidden_is_tried_again_only_if_none_has_failed(quirky):
    make()
    Path("killed").touch()
    sigcast(f"pubkey {quirky}", status=-signal.SIGKILL)
    Path("count-low").touch()
    assert "does not say which" in refusal(f"pubkey {quirky}") and logins() == 1
    Path("count-low").unlink()
    sigcast(f"pubkey {quirky}")


def test_a_session_that_expires_is_opened_again_but_not_after_a_wrong_pin(quirky):
    public, wire = make(), Tap()
    signer = Service(f"sign --key {quirky} --stream s {ANY} {wire.url}")
    for count in (1, 2):
        Path("expired").touch()
        send([b"after a pause"], signer.port)
        assert flow.verify(wire.wait_for(count)[-1], public, "s").data == b"after a pause"
    assert logins() == 3 and "a new one is open" in signer.log
    Path("new-pin").touch()
    Path("expired").touch()
    send([b"never"], signer.port)
    assert signer.process.wait(20) == 2 and "the PIN is wrong" in signer.log
    assert logins() == 4 and len(wire.close()) == 2


@pytest.mark.parametrize("habit", ["no-private", "no-public"])
def test_a_key_is_made_whichever_kind_of_public_half_a_module_refuses(quirky, habit):
    Path(habit).touch()
    sigcast(f"keygen cam --pkcs11 {quirky}")
    assert sigcast(f"pubkey {quirky}").stdout == Path("cam.pub").read_bytes()
