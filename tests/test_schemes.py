"""Every scheme through the program, against OpenSSL, `cryptography` and the reference verifier."""

import base64
import itertools
import json
import signal
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import mldsa

import captures as c
from evolving import memory_of
from program import (
    ANY,
    Service,
    Tap,
    payloads,
    refusal,
    send,
    sigcast,
    sign,
    tool,
    verify,
    wait_until,
)
from reference import effs, evidence, flow
from reference.schemes import PublicKey

SCHEMES = {
    "ed25519": ("ed25519", 64, 128),
    "p256": ("p256", 64, 128),
    "rsa": ("rsa-3072", 384, 128),
    "rsa --bits 2048": ("rsa-2048", 256, 112),
    "ml-dsa": ("ml-dsa-44", 2420, 128),
    "ml-dsa-65": ("ml-dsa-65", 3309, 192),
    "ML-DSA-87": ("ml-dsa-87", 4627, 256),
    "effs": ("effs(128,1)-3072", 400, 128),
    "effs --effs-t 2": ("effs(64,2)-3072", 1168, 128),
    "effs --effs-k 50 --bits 2048": ("effs(50,3)-2048", 1299, 112),
}


def use(scheme):
    """Replaces the key pair `k`, and returns its public half for the reference verifier."""
    Path("k.key").unlink()
    Path("k.pub").unlink()
    sigcast(f"keygen k --scheme {scheme}")
    return PublicKey.from_pem(Path("k.pub").read_text())


def describe(path):
    return json.loads(sigcast(f"inspect --json {path}").stdout)


def signs_for(secret, public):
    signed = sigcast(f"sign --key {secret} lines:- lines:-", input=b"hello\n").stdout
    return sigcast(f"verify --key {public} lines:- lines:-", input=signed).stdout == b"hello\n"


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_capture_signs_verifies_and_proves_both_ways(scheme):
    key, sent = use(scheme), payloads(50, 900)
    shown = describe("k.pub")
    assert (shown["description"], shown["signature_bytes"], shown["strength_bits"]) == SCHEMES[
        scheme
    ]
    assert shown["key_id"] == describe("k.key")["key_id"] == key.id.hex()[:16]
    assert sigcast("pubkey k.key").stdout == Path("k.pub").read_bytes()
    c.write("in.pcap", sent)

    sign("--stream s --mtu 9000 --block 16 in.pcap signed.pcap")
    assert [flow.verify(packet, key, "s").data for packet in c.datagrams("signed.pcap")] == sent
    report = verify("--stream s signed.pcap out.pcap")
    assert (report["signatures"], report["strength_bits"]) == (4, shown["strength_bits"])
    assert c.datagrams("out.pcap") == sent

    sign("--stream s --detached manifests.pcap in.pcap bare.pcap")
    assert verify("--stream s --detached manifests.pcap bare.pcap")["delivered"] == 50
    sigcast(
        "evidence export --key k.pub --stream s --detached manifests.pcap bare.pcap --frame 7 e"
    )
    assert evidence.verify(Path("e").read_bytes(), key) == sent[6]
    sigcast("evidence verify --key k.pub e")


@pytest.mark.parametrize("scheme", ["rsa", "effs"])
def test_video_that_leaves_no_room_travels_in_pieces(scheme):
    use(scheme)
    sent, player = payloads(100, 1316), Tap()
    verifier = Service(f"verify --key k.pub {ANY} {player.url}")
    signer = Service(f"sign --key k.key {ANY} {verifier.url}")
    send(sent, signer.port)
    assert player.wait_for(100) == sent
    assert "in pieces" in signer.log and verifier.stop()["pieces"] == 100


@pytest.mark.parametrize("scheme", ["ml-dsa", "effs --effs-t 4"])
def test_a_signature_beyond_a_datagram_is_refused_inline_and_works_detached(scheme):
    use(scheme)
    sent, player = payloads(300, 1316), Tap()
    c.write("in.pcap", sent)
    for route in (f"{ANY} {player.url}", "in.pcap out.pcap"):
        said = refusal(f"sign --key k.key {route}")
        assert "--detached" in said and "listening" not in said
    assert not Path("out.pcap").exists()
    least = int(said.split("--mtu ")[1].split()[0])
    assert "--detached" in refusal(f"sign --key k.key --mtu {least - 1} in.pcap out.pcap")
    sign(f"--mtu {least} in.pcap out.pcap")

    verifier = Service(f"verify --key k.pub --detached {ANY} {ANY} {player.url}")
    data, manifests = (f"udp://127.0.0.1:{port}" for port in verifier.wait_for_ports(2))
    send(sent, Service(f"sign --key k.key --detached {manifests} {ANY} {data}").port)
    assert player.wait_for(300) == sent


def test_one_verifier_trusts_keys_of_several_schemes():
    signed, schemes = b"", ("p256", "ml-dsa", "effs")
    # All keys first: making one can take so long that a line signed before it goes stale.
    for scheme in schemes:
        sigcast(f"keygen {scheme} --scheme {scheme}")
    for scheme in schemes:
        signed += sigcast(f"sign --key {scheme}.key lines:- lines:-", input=b"x\n").stdout
    assert (
        verify("--key p256.pub --key ml-dsa.pub --key effs.pub lines:-", input=signed)["delivered"]
        == 3
    )


@pytest.mark.parametrize("scheme", ["p256", "rsa"])
def test_openssl_reads_our_keys(scheme):
    use(scheme)
    assert tool("openssl pkey -in k.key -check -pubout").endswith(Path("k.pub").read_bytes())


PSS = "-pkeyopt rsa_pss_keygen_md:sha256 -pkeyopt rsa_pss_keygen_mgf1_md:sha256"


@pytest.mark.parametrize(
    ("make", "export"),
    [
        ("genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256", "pkey -pubout"),
        ("ecparam -name prime256v1 -genkey", "ec -pubout -conv_form compressed"),
        ("ecparam -name prime256v1 -genkey -noout -outform DER", "req -x509 -subj /CN=a"),
        ("genpkey -algorithm rsa -pkeyopt rsa_keygen_bits:2500", "pkey -pubout -outform DER"),
        ("genpkey -algorithm rsa -outform DER", "rsa -RSAPublicKey_out"),
        (
            "genpkey -algorithm rsa -pkeyopt rsa_keygen_pubexp:3",
            "rsa -RSAPublicKey_out -outform DER",
        ),
        ("genpkey -algorithm rsa-pss", "pkey -pubout"),
        (f"genpkey -algorithm rsa-pss {PSS} -pkeyopt rsa_pss_keygen_saltlen:32", "pkey -pubout"),
    ],
)
def test_we_read_openssl_s_keys(make, export):
    tool(f"openssl {make} -out o.key")
    tool(f"openssl {export} {'-key' if 'req' in export else '-in'} o.key -out o.pub")
    assert signs_for("o.key", "o.pub")
    assert describe("o.key")["key_id"] == describe("o.pub")["key_id"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("rsa -pkeyopt rsa_keygen_bits:1024", "it has 1024 bits"),
        ("rsa -pkeyopt rsa_keygen_bits:2047", "it has 2047 bits"),
        ("rsa-pss -pkeyopt rsa_pss_keygen_md:sha512", "restricted"),
        ("ec -pkeyopt ec_paramgen_curve:P-384", "curve P-256"),
        ("ec -pkeyopt ec_paramgen_curve:secp256k1", "curve P-256"),
    ],
)
def test_keys_that_are_too_small_or_of_another_kind_are_refused_with_the_reason(options, reason):
    tool(f"openssl genpkey -algorithm {options} -out o.key")
    tool("openssl pkey -in o.key -pubout -out o.pub")
    assert reason in refusal("sign --key o.key lines:- lines:-")
    assert reason in refusal("verify --key o.pub lines:-")


def test_traditional_and_openssh_forms_are_read_or_get_a_conversion_that_works():
    use("rsa --bits 2048")
    tool("openssl rsa -in k.key -traditional -out old.key")
    assert signs_for("old.key", "k.pub")
    tool("openssl rsa -in k.key -traditional -aes128 -passout pass:word -out locked.key")
    assert "openssl pkcs8 -topk8" in refusal("sign --key locked.key lines:- lines:-")
    for kind in ("rsa", "ecdsa"):
        tool(f"ssh-keygen -q -t {kind} -N '' -f {kind}")
        assert "ssh-keygen -e -m PKCS8" in refusal(f"verify --key {kind}.pub lines:-")
        Path("public").write_bytes(tool(f"ssh-keygen -e -m PKCS8 -f {kind}.pub"))
        tool(f"ssh-keygen -p -m PKCS8 -N '' -f {kind}")
        assert signs_for(kind, "public")


@pytest.mark.parametrize("scheme", ["p256", "rsa --bits 2048", "effs --bits 2048"])
def test_a_secret_key_whose_parts_disagree_is_refused(scheme):
    use(scheme)
    der = base64.b64decode("".join(Path("k.key").read_text().splitlines()[1:-1]))
    for at in (50, len(der) // 2, len(der) - 5):
        Path("bad.key").write_bytes(c.flip(der, at))
        assert (
            "key"
            in refusal("sign --key bad.key lines:- lines:-", input=b"x\n").split("bad.key: ")[1]
        )


@pytest.mark.parametrize("size", [44, 65, 87])
def test_ml_dsa_keys_pass_to_and_from_cryptography(size):
    spki = (forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)
    use(f"ml-dsa-{size}")
    ours = forms.load_pem_private_key(Path("k.key").read_bytes(), None)
    assert ours.public_key().public_bytes(*spki) == Path("k.pub").read_bytes()
    theirs = getattr(mldsa, f"MLDSA{size}PrivateKey").generate()
    pkcs8 = (forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    Path("o.key").write_bytes(theirs.private_bytes(*pkcs8))
    Path("o.pub").write_bytes(theirs.public_key().public_bytes(*spki))
    assert signs_for("o.key", "o.pub")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--scheme effs --bits 1024", "from 2048"),
        ("--scheme effs --effs-k 32 --effs-t 2", "anyone could forge"),
        ("--scheme effs --effs-k 0", "anyone could forge"),
        ("--scheme effs --effs-k 5000", "at most 1024"),
        ("--scheme rsa --bits 1024", "2048, 3072 or 4096"),
        ("--bits 4096", "--scheme rsa or effs"),
        ("--scheme rsa --effs-t 2", "need --scheme effs"),
    ],
)
def test_keygen_refuses_what_is_weak_or_senseless(options, reason):
    assert reason in refusal(f"keygen other {options}")
    assert not list(Path().glob("other*"))


def test_slow_key_generation_shows_progress():
    assert "s so far" in sigcast("keygen slow --scheme effs --bits 4096 --effs-k 256").stderr


def test_the_window_is_the_signer_s_own_business():
    assert "only an eFFS key" in refusal("sign --key k.key --effs-window 4 lines:- lines:-")
    use("effs --bits 2048")
    assert all(signs_for(f"k.key --effs-window {window}", "k.pub") for window in (1, 12))


def forge(public, packet):
    """Changes the payload, guesses that the first row's bits are zero, and grinds the last x."""
    key, packet = effs.Key.parse(public.encoded), packet[:-4] + b"fake"
    message, signature, _ = flow.claim(packet, public, "s")
    first = effs.commitment(key, bytes(16), 0, 1)
    for last in itertools.count(1):
        others = [1] * (key.t - 2) + [last]
        challenge = effs.challenge(key, [first, *others], message)
        if challenge[0] == 0:
            numbers = (number.to_bytes(key.bits // 8, "big") for number in [1] * key.t + others)
            return packet.replace(signature, challenge + b"".join(numbers))


def test_a_ground_forgery_is_delivered_only_at_the_strength_that_was_named():
    public = use("effs --effs-k 8 --bits 2048")
    c.write("in.pcap", [b"real"])
    sign("--stream s --mtu 9000 in.pcap signed.pcap")
    c.write("forged.pcap", [forge(public, *c.datagrams("signed.pcap"))])

    weak = "--stream s --level 1 --min-strength 8"
    said = sigcast(f"verify --key k.pub {weak} --state state forged.pcap out.pcap").stderr
    assert c.datagrams("out.pcap") == [b"fake"]
    assert "level 1 of 16" in said and "strength of 8 bits" in said and "no evidence" in said
    assert verify(f"{weak} signed.pcap")["strength_bits"] == 8
    for stronger in ("", "--level 2 --min-strength 16", "--level 14", "--level 99"):
        assert verify(f"--stream s {stronger} signed.pcap")["delivered"] == 1
        assert verify(f"--stream s {stronger} forged.pcap", status=1)["rejected"] == {
            "bad_signature": 1
        }
    assert "--min-strength 8" in refusal("verify --key k.pub --level 1 forged.pcap")
    assert "of 112 bits, not 128" in refusal("verify --key k.pub --min-strength 128 signed.pcap")
    assert "another --level" in refusal("verify --key k.pub --stream s --state state signed.pcap")
    sigcast("evidence export --key k.pub --stream s forged.pcap --frame 1 e", status=1)


def test_a_file_sets_level_and_window_too():
    use("effs --effs-t 2 --bits 2048")
    Path("in").write_text("x\n")
    stream = '[[stream]]\nfrom = "lines:{}"\nto = "lines:{}"\n'
    Path("s.toml").write_text('[sign]\nkey = "k.key"\nwindow = 4\n' + stream.format("in", "signed"))
    rest = '[[verify.key]]\nfile = "k.pub"\n' + stream.format("signed", "out")
    Path("v.toml").write_text("[verify]\nlevel = 1\n" + rest)
    sigcast("run s.toml")
    assert "64 bits" in refusal("run --check v.toml")
    Path("v.toml").write_text("[verify]\nlevel = 1\nmin_strength = 64\n" + rest)
    assert "strength of 64 bits" in sigcast("run v.toml").stderr
    assert Path("out").read_text() == "x\n"


def test_a_key_that_is_rotated_out_leaves_no_prime_in_memory_and_no_loss_when_it_returns():
    sigcast("keygen e --scheme effs --bits 2048")
    der = base64.b64decode("".join(Path("e.key").read_text().splitlines()[1:-1]))
    parts = [
        part
        for prime in (der[-256:-128], der[-128:])
        for part in (prime[40:72], prime[40:72][::-1])
    ]
    player = Tap()
    verifier = Service(f"verify --key k.pub --key e.pub {ANY} {player.url}")
    config = f'[sign]\nkey = "e.key"\n[[stream]]\nfrom = "{ANY}"\nto = "{verifier.url}"\n'
    Path("s.toml").write_text(config)
    signer = Service("run s.toml")
    for turn, (holds_primes, following) in enumerate([(True, "k"), (False, "e"), (True, "k")], 1):
        send(payloads(20, 10), signer.port)
        player.wait_for(20 * turn)
        found = any(part in region for region in memory_of(signer.process) for part in parts)
        assert found == holds_primes
        Path("s.toml").write_text(config.replace("e.key", f"{following}.key"))
        signer.process.send_signal(signal.SIGHUP)
        wait_until(lambda turn=turn: signer.log.count("reloaded; signing with") == turn)
    assert verifier.stop()["lost"] == 0
