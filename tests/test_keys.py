"""Key files, against OpenSSL."""

import json
import os
from pathlib import Path

from program import refusal, sigcast, tool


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
    assert "found an X25519 key" in refusal("sign --key x.key lines:- lines:-")


def test_a_mismatch_prints_both_ids():
    others = (f"other{n}" for n in range(20) if sigcast(f"keygen other{n}"))
    other = next(name for name in others if key_id(f"{name}.pub")[:2] != key_id("k.pub")[:2])
    signed = sigcast(f"sign --key {other}.key lines:- lines:-", input=b"hello\n").stdout
    message = sigcast("verify --key k.pub lines:-", input=signed, status=1).stderr
    assert f"starts with {key_id(f'{other}.pub')[:2]}" in message and key_id("k.pub") in message
