"""Key files, against OpenSSL and OpenSSH."""

import base64
import contextlib
import json
import os
import pty
import termios
from pathlib import Path

import pytest

from program import SIGCAST, refusal, sigcast, tool, wait_until


def key_id(path):
    return json.loads(sigcast(f"inspect --json {path}").stdout)["key_id"]


def test_keygen_guards_the_secret_and_never_overwrites():
    assert os.stat("k.key").st_mode & 0o777 == 0o600
    assert key_id("k.key") == key_id("k.pub")
    secret = Path("k.key").read_text()
    assert secret.splitlines()[1] not in sigcast("inspect k.key").stdout.decode()
    assert "k.key exists" in refusal("keygen k")
    os.rename("k.key", "away")
    assert "k.pub exists" in refusal("keygen k")
    assert not Path("k.key").exists()


def test_openssl_reads_our_keys_and_we_read_its():
    assert tool("openssl pkey -in k.key -pubout") == Path("k.pub").read_bytes()
    tool("openssl genpkey -algorithm ed25519 -outform DER -out o.key")
    tool("openssl pkey -inform DER -in o.key -pubout -text_pub -out o.pub")
    signed = sigcast("sign --key o.key lines:- lines:-", input=b"hello\n").stdout
    assert (
        sigcast("verify --key k.pub --key o.pub lines:- lines:-", input=signed).stdout == b"hello\n"
    )


def test_a_key_of_another_kind_is_named():
    tool("openssl genpkey -algorithm x25519 -out x.key")
    assert "found an X25519 or X448 key" in refusal("sign --key x.key lines:- lines:-")


def test_a_mismatch_prints_both_ids():
    others = (f"other{n}" for n in range(20) if sigcast(f"keygen other{n}"))
    other = next(name for name in others if key_id(f"{name}.pub")[:2] != key_id("k.pub")[:2])
    signed = sigcast(f"sign --key {other}.key lines:- lines:-", input=b"hello\n").stdout
    message = sigcast("verify --key k.pub lines:-", input=signed, status=1).stderr
    assert f"starts with {key_id(f'{other}.pub')[:2]}" in message and key_id("k.pub") in message


def signs_for(secret, public, options=""):
    signed = sigcast(f"sign --key {secret} {options} lines:- lines:-", input=b"hello\n").stdout
    return sigcast(f"verify --key {public} lines:- lines:-", input=signed).stdout == b"hello\n"


def test_certificates_give_their_key():
    tool("openssl req -x509 -newkey rsa:2048 -noenc -keyout ca.key -subj /CN=ca -out ca.pem")
    tool(
        "openssl req -x509 -key k.key -subj /CN=studio -CA ca.pem -CAkey ca.key -text -out leaf.pem"
    )
    tool("openssl x509 -in leaf.pem -outform DER -out leaf.der")
    leaf, issuer, secret = (Path(name).read_text() for name in ("leaf.pem", "ca.pem", "k.key"))
    Path("chain.pem").write_text(secret + leaf + issuer)
    for public in ("leaf.pem", "leaf.der", "chain.pem"):
        assert signs_for("chain.pem", public)
    Path("bundle.pem").write_text(issuer + leaf)
    assert "several keys" in refusal("verify --key bundle.pem lines:-")
    assert signs_for("ca.key", "ca.pem")
    assert "X.509 certificate), but a secret key" in refusal("sign --key leaf.der lines:- lines:-")


@pytest.mark.parametrize("passphrase", ["", "pass word"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_openssh_keys(passphrase, encoding):
    tool(f"ssh-keygen -q -t ed25519 -N '{passphrase}' -C 'a comment' -f id")
    Path("phrase").write_text(f"{passphrase or 'unused'}\n")
    for name in ("id", "id.pub", "phrase"):
        Path(name).write_text(Path(name).read_text(), encoding, newline="\r\n")
    assert signs_for("id", "id.pub", "--passphrase-file phrase")


def test_an_openssh_key_of_another_type_is_named():
    tool("ssh-keygen -q -t ecdsa -b 384 -N '' -f id")
    assert "ecdsa-sha2-nistp384" in refusal("verify --key id.pub lines:-")
    assert "ecdsa-sha2-nistp384" in refusal("sign --key id lines:- lines:-")


@pytest.mark.parametrize("method", ["", "-scrypt", "-v2 des3 -v2prf hmacWithSHA1", "-outform DER"])
def test_keys_that_openssl_encrypted(method):
    Path("right").write_text("sésame")
    Path("wrong").write_text("sesame")
    tool(f"openssl pkcs8 -topk8 {method} -in k.key -passout file:right -out locked")
    assert signs_for("locked", "k.pub", "--passphrase-file right")
    assert "passphrase is wrong" in refusal(
        "sign --key locked --passphrase-file wrong lines:- lines:-"
    )
    assert "--passphrase-file" in refusal(
        "sign --key locked lines:- lines:-", start_new_session=True
    )


def test_keygen_sets_a_passphrase_that_openssl_reads():
    Path("phrase").write_text("open sesame\n")
    sigcast("keygen locked --passphrase-file phrase")
    assert "ENCRYPTED" in Path("locked.key").read_text()
    assert (
        tool("openssl pkey -in locked.key -passin file:phrase -pubout")
        == Path("locked.pub").read_bytes()
    )


def type_passphrases(arguments, answers):
    """Runs on a terminal of its own, and returns the exit status and all that was shown."""
    process, terminal = pty.fork()
    if process == 0:
        os.execv(SIGCAST, [SIGCAST, *arguments.split()])
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(terminal, 1000):
            shown += chunk
            if answers and chunk.endswith(b": "):
                wait_until(lambda: not termios.tcgetattr(terminal)[3] & termios.ECHO)
                os.write(terminal, answers.pop(0) + b"\n")
    return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]), shown


def test_a_passphrase_is_asked_for_and_not_shown():
    Path("in").write_text("x\n")
    assert type_passphrases("keygen typed --passphrase", [b"hunter2", b"hunter3"])[0] == 2
    assert type_passphrases("keygen typed --passphrase", [b"hunter2", b"hunter2"])[0] == 0
    status, shown = type_passphrases("sign --key typed.key lines:in lines:out", [b"hunter2"])
    assert status == 0 and b"hunter2" not in shown
    sigcast("verify --key typed.pub lines:out")


def test_impossible_or_endless_scrypt_costs_are_refused():
    Path("phrase").write_text("x")
    tool("openssl pkcs8 -topk8 -scrypt -in k.key -passout file:phrase -outform DER -out locked")
    file, costs = Path("locked").read_bytes(), bytes.fromhex("02024000020108020101")
    for changed, cause in [("02020101020108020101", "damaged"), ("0202400002017f02017f", "limit")]:
        Path("locked").write_bytes(file.replace(costs, bytes.fromhex(changed)))
        assert cause in refusal("sign --key locked --passphrase-file phrase lines:- lines:-")


def pem(label, der):
    return f"-----BEGIN {label}-----\n{base64.encodebytes(der).decode()}-----END {label}-----\n"


def der_of(path):
    return base64.b64decode("".join(Path(path).read_text().splitlines()[1:-1]))


def test_a_key_as_other_tools_keep_it_is_read():
    text, seed, point = Path("k.key").read_text(), der_of("k.key")[16:48], der_of("k.pub")[-32:]
    ring = bytes.fromhex(f"3053020101300506032b657004220420{seed.hex()}a123032100{point.hex()}")
    for form in [
        ring,
        pem("PRIVATE KEY", ring).encode(),
        text.replace("\n", "\\n").encode(),
        f"KEY={json.dumps(text)}".replace("/", "\\/").encode(),
        text.replace("PRIVATE KEY", "ED25519 PRIVATE KEY").encode(),
        text.replace("PRIVATE KEY", "RSA PRIVATE KEY").encode(),
        base64.b64encode(der_of("k.key")),
    ]:
        Path("other").write_bytes(form)
        assert sigcast("pubkey other").stdout == Path("k.pub").read_bytes(), form


def test_an_ml_dsa_seed_without_its_tag_is_read():
    sigcast("keygen m --scheme ml-dsa")
    der = der_of("m.key")
    content = der[2:-36] + b"\x04\x20" + der[-32:]
    Path("bare").write_text(pem("PRIVATE KEY", bytes([0x30, len(content)]) + content))
    assert sigcast("pubkey bare").stdout == Path("m.pub").read_bytes()


@pytest.mark.parametrize(
    "making, command, rest",
    [
        (
            "ec -pubin -in p.pub -param_enc explicit",
            "openssl ec -param_enc named_curve",
            "-pubin",
        ),
        (
            "pkcs12 -export -inkey p.key -in cert -passout pass:",
            "openssl pkcs12 -nodes",
            "-passin pass:",
        ),
        ("crl2pkcs7 -nocrl -certfile cert", "openssl pkcs7 -print_certs", ""),
        ("req -new -key p.key -subj /CN=a", "openssl req -pubkey -noout", ""),
        ("x509 -in cert -trustout", "openssl x509", ""),
    ],
)
def test_another_form_is_named_with_a_command_that_converts_it(making, command, rest):
    sigcast("keygen p --scheme p256")
    tool("openssl req -x509 -key p.key -subj /CN=a -out cert")
    tool(f"openssl {making} -out other")
    assert f"`{command}`" in refusal("verify --key other lines:-")
    tool(f"{command} {rest} -in other -out converted")
    assert signs_for("p.key", "converted")


def test_a_json_web_key_is_named():
    Path("other").write_text('{"kty": "OKP", "crv": "Ed25519", "x": "AAAA"}')
    assert "JSON Web Key" in refusal("verify --key other lines:-")


def test_a_lifetime_past_the_limit_is_refused():
    assert "100 years" in refusal("keygen f --forward --period 1d --lifetime 101years")


def test_a_damaged_begin_line_shows_nothing_of_the_secret():
    lines = Path("k.key").read_text().splitlines()
    digits = next(line for line in lines if line.startswith("M"))
    for begin in ("-----BEGIN KEY ", "-----BEGIN KEY"):
        Path("bad.key").write_text(f"{begin}{digits} -----END KEY-----")
        said = refusal("pubkey bad.key")
        assert "damaged BEGIN line" in said and digits[:8] not in said


def test_no_key_is_erased_or_overlooked_in_a_file_that_was_joined():
    sigcast("keygen f --forward --lifetime 1h")
    sigcast("group create g")
    sigcast("group enroll g m")
    plain, forward, member = (Path(f"{name}.key").read_bytes() for name in "kfm")
    for command, joined in [
        ("sign --key both.key lines:- lines:-", plain + forward),
        ("sign --key both.key lines:- lines:-", forward + member),
        ("group update --key both.key g/group.pub", member + plain),
    ]:
        Path("both.key").write_bytes(joined)
        Path("both.key").chmod(0o600)
        assert "several keys" in refusal(command)
        assert Path("both.key").read_bytes() == joined
    one, other = Path("k.pub").read_text(), Path("f.pub").read_text()
    for encodings in [("utf-8", "utf-16"), ("utf-16", "utf-8")]:
        Path("both.pub").write_bytes(one.encode(encodings[0]) + other.encode(encodings[1]))
        assert "mixes encodings" in refusal("verify --key both.pub lines:-")
