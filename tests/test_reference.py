"""The reference verifier agrees with the published vectors, and with what the program signs."""

import json
import random
from base64 import encodebytes
from dataclasses import replace
from hashlib import shake_256
from itertools import combinations
from math import prod
from pathlib import Path
from typing import Any

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, mldsa, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import captures as c
from program import ANY, Service, Tap, payloads, send, sigcast, sign, wait_until
from reference import detached, effs, evidence, flow
from reference.schemes import P256_ORDER, PublicKey

VECTORS = json.loads((Path(__file__).parents[1] / "docs/vectors/flow.json").read_bytes())
PUBLIC_KEY = PublicKey("ed25519", bytes.fromhex(VECTORS["public_key"]))
DETACHED = json.loads((Path(__file__).parents[1] / "docs/vectors/detached.json").read_bytes())
RUNS = json.loads((Path(__file__).parents[1] / "docs/vectors/runs.json").read_bytes())
SHARDS, REPAIRS = (
    [bytes.fromhex(each) for each in RUNS["repaired"][name]] for name in ("shards", "repairs")
)
EFFS = [
    {name: bytes.fromhex(value) for name, value in vector.items()}
    for vector in json.loads((Path(__file__).parents[1] / "docs/vectors/effs.json").read_bytes())[
        "vectors"
    ]
]

each_effs = pytest.mark.parametrize("vector", EFFS)
each_manifest = pytest.mark.parametrize(
    "vector", DETACHED["manifests"], ids=lambda vector: f"{len(vector['payloads'])} payloads"
)


def test_key_id() -> None:
    assert PUBLIC_KEY.id.hex() == VECTORS["key_id"]


@pytest.mark.parametrize(
    "vector", VECTORS["vectors"] + RUNS["packets"], ids=lambda vector: vector["name"]
)
def test_vector(vector: dict[str, str]) -> None:
    try:
        content = flow.verify(bytes.fromhex(vector["packet"]), PUBLIC_KEY, vector["stream"])
    except flow.Refused as refusal:
        assert refusal.reason == vector["result"]
    else:
        kind = "mark" if content.mark else "piece" if content.is_piece else "payload"
        assert (kind, content.mark) == (vector["result"], vector.get("mark"))
        assert (content.position and f"{content.position.run:012x}") == vector.get("run")
        assert content.data.hex() == vector["content"]


def shards_of(vector: dict[str, Any]) -> list[detached.Shard]:
    return [detached.parse_shard(bytes.fromhex(shard)) for shard in vector["shards"]]


def altered(original: bytes, offset: int) -> bytes:
    return original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :]


@each_manifest
def test_manifest_lists_its_payloads(vector: dict[str, Any]) -> None:
    manifest = detached.verify_manifest(bytes.fromhex(vector["manifest"]), PUBLIC_KEY)
    assert [listing.digest for listing in manifest.listings] == [
        detached.digest(bytes.fromhex(payload), vector["stream"]) for payload in vector["payloads"]
    ]


@each_manifest
def test_altered_or_cut_manifest_is_refused(vector: dict[str, Any]) -> None:
    manifest = bytes.fromhex(vector["manifest"])
    for offset in range(len(manifest)):
        for bad in (altered(manifest, offset), manifest[:offset]):
            with pytest.raises(flow.Refused):
                detached.verify_manifest(bad, PUBLIC_KEY)


def test_range_may_not_continue_the_one_before() -> None:
    def two_ranges(hint: int, first: int) -> bytes:
        ranges = ((0, 2**32 - 1), (hint, first))
        header = b"\x01" + bytes(21) + flow.uint(1, 2)
        return header + b"".join(flow.uint(h, 1) + flow.uint(f, 4) + bytes(34) for h, f in ranges)

    assert len(detached.parse_manifest(two_ranges(hint=0, first=1)).listings) == 2
    assert len(detached.parse_manifest(two_ranges(hint=1, first=0)).listings) == 2
    with pytest.raises(flow.Refused, match="malformed"):
        detached.parse_manifest(two_ranges(hint=0, first=0))


@each_manifest
@pytest.mark.parametrize("seed", range(8))
def test_any_shards_restore_the_manifest(vector: dict[str, Any], seed: int) -> None:
    shards, generator = shards_of(vector), random.Random(seed)
    data = shards[0].data
    for pool in (shards, shards[:data], shards[data:]):
        if pool:  # One vector has no parity.
            assert detached.restore(generator.sample(pool, data)).hex() == vector["manifest"]


def test_restoring_needs_enough_shards_that_belong_together() -> None:
    others, shards = map(shards_of, DETACHED["manifests"][-2:])
    too_few = shards[: shards[0].data - 1]
    for bad, reason in (
        ([], "too_few_shards"),
        (too_few * 2, "too_few_shards"),
        ([*too_few, others[-1]], "mixed_shards"),
        ([replace(shard, block_id=0) for shard in shards], "malformed"),
        ([replace(shard, salt=bytes(12)) for shard in shards], "malformed"),
    ):
        with pytest.raises(flow.Refused, match=reason):
            detached.restore(bad)


@each_manifest
def test_shards_give_one_root(vector: dict[str, Any]) -> None:
    assert len({shard.root for shard in shards_of(vector)}) == 1


@each_manifest
def test_altered_shard_does_not_give_the_root(vector: dict[str, Any]) -> None:
    root = shards_of(vector)[0].root
    for datagram in map(bytes.fromhex, vector["shards"]):
        for offset in range(len(datagram)):
            try:
                shard = detached.parse_shard(altered(datagram, offset))
            except flow.Refused:
                assert offset < 34, "only the header can make it no shard"
            else:
                assert shard.root != root


@pytest.mark.parametrize("vector", DETACHED["evidence"], ids=lambda vector: vector["name"])
def test_evidence(vector: dict[str, Any]) -> None:
    file = bytes.fromhex(vector["file"])
    if vector["payload"] is None:
        with pytest.raises(flow.Refused):
            evidence.verify(file, PUBLIC_KEY)
    else:
        assert evidence.verify(file, PUBLIC_KEY).hex() == vector["payload"]


def test_manifest_of_marks() -> None:
    vector = RUNS["marks"]
    encoded = bytes.fromhex(vector["manifest"])
    manifest = detached.verify_manifest(encoded, PUBLIC_KEY)
    mark = detached.Mark(vector["mark"], flow.stream_id(vector["stream"]), vector["sequence"])
    assert (manifest.marks, manifest.position) == ([mark], flow.Position(0x010203040506, 9))
    for start, reason in (
        (b"\x01\x02", "malformed"),
        (b"\x02\x06", "malformed"),
        (b"\x03\x02", "malformed"),
        (b"\x02\x00", "bad_signature"),
        (b"\x01\x00", "bad_signature"),
    ):
        with pytest.raises(flow.Refused, match=reason):
            detached.verify_manifest(start + encoded[2:], PUBLIC_KEY)


def test_a_mark_is_no_evidence() -> None:
    def file(kind: int, *records: bytes) -> bytes:
        stream = RUNS["marks"]["stream"].encode()
        head = b"sigcast evidence\x01" + flow.uint(kind, 1) + PUBLIC_KEY.id
        head += flow.uint(len(stream), 2) + stream + flow.uint(len(records), 2)
        return head + b"".join(flow.uint(len(record), 4) + record for record in records)

    packets = {each["name"]: bytes.fromhex(each["packet"]) for each in RUNS["packets"]}
    assert evidence.verify(file(1, packets["whole nodes"]), PUBLIC_KEY) == b"payload 1"
    with pytest.raises(flow.Refused, match="not_one_payload"):
        evidence.verify(file(1, packets["end mark"]), PUBLIC_KEY)
    with pytest.raises(flow.Refused, match="malformed"):
        evidence.verify(file(2, bytes.fromhex(RUNS["marks"]["manifest"]), b""), PUBLIC_KEY)


def by_root(datagrams: list[bytes], parse: Any) -> list[list[Any]]:
    sets: dict[bytes, list[Any]] = {}
    for each in map(parse, datagrams):
        sets.setdefault(each.root, []).append(each)
    return list(sets.values())


def manifests_in(datagrams: list[bytes], key: PublicKey) -> list[detached.Manifest]:
    sets = by_root(datagrams, detached.parse_shard)
    return [detached.verify_manifest(detached.restore(shards), key) for shards in sets]


def test_repaired_manifests_list_their_payloads() -> None:
    vector, manifests = RUNS["repaired"], manifests_in(SHARDS, PUBLIC_KEY)
    assert [(each.body + each.signature).hex() for each in manifests] == vector["manifests"]
    assert [each.position for each in manifests] == [
        flow.Position(0x010203040506, n) for n in (0, 1)
    ]
    assert not any(each.marks for each in manifests)
    assert [listing.digest for each in manifests for listing in each.listings] == [
        detached.digest(bytes.fromhex(payload), vector["stream"]) for payload in vector["payloads"]
    ]


@pytest.mark.parametrize("lost", range(1, len(SHARDS) + 1))
def test_as_many_repairs_as_shards_were_lost_restore_them(lost: int) -> None:
    repairs, generator = [detached.parse_repair(each) for each in REPAIRS], random.Random(lost)
    for came in combinations(SHARDS, len(SHARDS) - lost):
        chosen = generator.sample(repairs, lost)
        assert detached.mend(chosen, came) == SHARDS
        with pytest.raises(flow.Refused, match="too_few_shards"):
            detached.mend(chosen[1:], came)


def test_an_altered_repair_does_not_join_the_others() -> None:
    repairs = [detached.parse_repair(each) for each in (altered(REPAIRS[0], 200), *REPAIRS[1:])]
    with pytest.raises(flow.Refused, match="mixed_shards"):
        detached.mend(repairs, [])


def test_a_repair_is_bounded() -> None:
    def repair(counts: list[int], data: int = 1, total: int = 1, parity: int = 2) -> bytes:
        content = bytes([len(counts)]) + b"".join(bytes(8) + bytes([count]) for count in counts)
        content += bytes(len(content) % 2 + parity)
        sizes = flow.uint(data * len(content), 4) + flow.uint(data, 2) + flow.uint(total, 2)
        return REPAIRS[0][:24] + sizes + bytes(2 + 16 * (total - 1).bit_length()) + content

    assert detached.parse_repair(repair([8] * 8, 64, 64)).parity == bytes(2)
    assert detached.parse_repair(repair([64])).parity == bytes(2)
    for bad in (
        *map(repair, ([], [1] * 9, [1, 0], [64, 1])),
        repair([1], parity=0),
        repair([1], 1, 2),
        repair([1], 65, 65),
    ):
        with pytest.raises(flow.Refused, match="malformed"):
            detached.parse_repair(bad)


def own_key() -> PublicKey:
    return PublicKey.from_pem(Path("k.pub").read_text())


@pytest.mark.parametrize(
    ("width", "numbers"), [(32, [0, 0, 1, 1, 2]), (20, [None] * 5), (16, [None] * 5)]
)
def test_the_program_s_packets_name_their_run(width: int, numbers: list[int | None]) -> None:
    c.write("in.pcap", sent := payloads(5, 40))
    sign(f"--stream s --block 2 --node-bytes {width} in.pcap out.pcap")
    contents = [flow.verify(packet, own_key(), "s") for packet in c.datagrams("out.pcap")]
    run = int(json.loads(sigcast("inspect --json out.pcap").stdout.splitlines()[0])["run"], 16)
    assert [content.data for content in contents] == sent
    assert [content.position for content in contents] == [flow.Position(run, n) for n in numbers]


def test_a_live_signer_ends_with_a_mark() -> None:
    wire = Tap()
    signer = Service(f"sign --key k.key --stream s {ANY} {wire.url}")
    send([b"only"], signer.port)
    wire.wait_for(1)
    signer.stop()
    payload, mark = (flow.verify(packet, own_key(), "s") for packet in wire.close())
    assert (payload.data, payload.mark, mark.mark, mark.sequence) == (b"only", None, "end", 1)
    assert payload.position and mark.position == replace(payload.position, block=1)


def test_a_live_signer_s_repairs_alone_restore_its_manifests() -> None:
    sent, wire, bare = payloads(30, 40), Tap(), Tap()
    options = f"--stream s --block 10 --delay none --detached {wire.url}"
    signer = Service(f"sign --key k.key {options} {ANY} {bare.url}")
    send(sent, signer.port)
    wait_until(lambda: sum(each[3:4] == b"M" for each in wire.received) >= 3)
    signer.stop()
    bare.close()
    shards, repairs = ([each for each in wire.close() if each[3] == kind] for kind in b"MR")
    *manifests, last = manifests_in(shards, own_key())
    assert last.end and last.marks == [detached.Mark("end", flow.stream_id("s"), 30)]
    listed = [listing.digest for each in manifests for listing in each.listings]
    assert listed == [detached.digest(payload, "s") for payload in sent]
    sets = by_root(repairs, detached.parse_repair)
    restored = [shard for each in sets for shard in detached.mend(each, [])]
    assert sorted(restored) == sorted(shards[:3])


def test_claim_leaves_the_signature_unchecked() -> None:
    vector = VECTORS["vectors"][1]
    packet, stream = bytes.fromhex(vector["packet"]), vector["stream"]
    message, signature, content = flow.claim(packet, PUBLIC_KEY, stream)
    assert PUBLIC_KEY.verifies(message, signature)
    forged = packet.replace(signature, bytes(64))
    assert flow.claim(forged, PUBLIC_KEY, stream) == (message, bytes(64), content)


def public_key_of(secret: Any) -> PublicKey:
    pem = secret.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    return PublicKey.from_pem(pem.decode())


def assert_only_this_verifies(key: PublicKey, message: bytes, signature: bytes) -> None:
    assert key.verifies(message, signature)
    assert not key.verifies(message + b"!", signature)
    for bad in (
        b"",
        signature[:-1],
        signature + b"\0",
        bytes(len(signature)),
        altered(signature, 0),
    ):
        assert not key.verifies(message, bad)


@pytest.mark.parametrize(
    ("scheme", "kind"),
    [
        ("ed25519", ed25519.Ed25519PrivateKey),
        ("ml-dsa-44", mldsa.MLDSA44PrivateKey),
        ("ml-dsa-65", mldsa.MLDSA65PrivateKey),
        ("ml-dsa-87", mldsa.MLDSA87PrivateKey),
    ],
)
def test_scheme_with_raw_keys(scheme: str, kind: Any) -> None:
    secret = kind.generate()
    key = public_key_of(secret)
    assert key == PublicKey(scheme, secret.public_key().public_bytes_raw())
    assert_only_this_verifies(key, b"root", secret.sign(b"root"))


def test_p256_takes_only_the_low_s() -> None:
    secret = ec.generate_private_key(ec.SECP256R1())
    key = public_key_of(secret)
    r, s = decode_dss_signature(secret.sign(b"root", ec.ECDSA(SHA256())))
    low, high = sorted(flow.uint(r, 32) + flow.uint(each, 32) for each in (s, P256_ORDER - s))
    assert_only_this_verifies(key, b"root", low)
    assert not key.verifies(b"root", high)


def test_rsa_takes_only_its_salt_length() -> None:
    secret = rsa.generate_private_key(65537, 2048)
    key = public_key_of(secret)
    good, bad = (
        secret.sign(b"root", padding.PSS(padding.MGF1(SHA256()), salt), SHA256())
        for salt in (32, 20)
    )
    assert_only_this_verifies(key, b"root", good)
    assert not key.verifies(b"root", bad)


def test_other_keys_are_refused() -> None:
    for secret in (rsa.generate_private_key(65537, 1024), ec.generate_private_key(ec.SECP384R1())):
        with pytest.raises(ValueError):
            public_key_of(secret)


@each_effs
def test_effs_key_in_pem(vector: dict[str, bytes]) -> None:
    def long(tag: int, content: bytes) -> bytes:
        return bytes([tag, 0x82]) + flow.uint(len(content), 2) + content

    def pem(der: bytes) -> str:
        return f"-----BEGIN PUBLIC KEY-----\n{encodebytes(der).decode()}-----END PUBLIC KEY-----\n"

    algorithm = bytes.fromhex(
        "302406222a864886f71401be40937a829d5582f5288c5081925a82843e8281fd7587b5bd3001"
    )
    spki = long(0x30, algorithm + long(0x03, b"\0" + vector["public_key"]))
    key = PublicKey.from_pem(pem(spki))
    assert key == PublicKey("effs", vector["public_key"])
    assert_only_this_verifies(key, vector["message"], vector["signature"])
    for bad in (b"", spki[:-1], spki + b"\0", altered(spki, 0)):
        with pytest.raises(ValueError):
            PublicKey.from_pem(pem(bad))


@each_effs
def test_bad_effs_key_is_refused(vector: dict[str, bytes]) -> None:
    good = vector["public_key"]
    key = effs.Key.parse(good)
    head, last = good[:-2], key.v[-1]
    non_residue = next(
        p
        for p in range(last + 1, 2**16)
        if all(p % d for d in range(2, p)) and pow(key.n, p // 2, p) == p - 1
    )
    for bad, reason in (
        (b"", "version"),
        (altered(good, 0), "version"),
        (altered(good, 2), "range"),
        (good[:5] + bytes(2) + good[7:], "range"),
        (good + b"\0", "length"),
        (good[:7] + b"\x7f" + good[8:], "modulus"),
        (altered(good, 6 + key.width), "modulus"),
        (head + head[-2:], "values"),
        (head + flow.uint(251**2, 2), "values"),
        (head + flow.uint(non_residue, 2), "values"),
    ):
        with pytest.raises(ValueError, match=reason):
            effs.Key.parse(bad)


@each_effs
def test_effs_level_checks_its_rows_and_all_else(vector: dict[str, bytes]) -> None:
    key = effs.Key.parse(vector["public_key"])
    message, signature = vector["message"], vector["signature"]
    ends = range(key.challenge_size - 1, len(signature), key.width)
    for level in range(1, key.t + 1):
        assert effs.verify(key, message, signature, level)
        assert not effs.verify(key, altered(message, 0), signature, level)
        unchecked = ends[1 + level : 1 + key.t]
        for end in ends:
            assert effs.verify(key, message, altered(signature, end), level) == (end in unchecked)


@each_effs
def test_effs_answers_are_bounded_in_every_row(vector: dict[str, bytes]) -> None:
    key = effs.Key.parse(vector["public_key"])
    message, signature = vector["message"], vector["signature"]
    for row in range(key.t):
        start = key.challenge_size + row * key.width
        end = start + key.width
        for y in (0, key.n - int.from_bytes(signature[start:end], "big")):
            bad = signature[:start] + flow.uint(y, key.width) + signature[end:]
            assert not any(effs.verify(key, message, bad, level + 1) for level in range(key.t))
    zeros = effs.challenge(key, [0] * key.t, message).ljust(len(signature), b"\0")
    assert not effs.verify(key, message, zeros)


@each_effs
def test_signing_as_specified_gives_the_effs_vector(vector: dict[str, bytes]) -> None:
    key = effs.Key.parse(vector["public_key"])
    secret, message, n, width = vector["secret_key"], vector["message"], key.n, key.width
    p, q = divmod(int.from_bytes(secret.removeprefix(key.encoded), "big"), 2 ** (key.bits // 2))
    assert p * q == n
    at_p, at_q = q * pow(q, -1, p), p * pow(p, -1, q)
    roots = [(pow(v, (p - 3) // 4, p) * at_p + pow(v, (q - 3) // 4, q) * at_q) % n for v in key.v]

    nonce_key = shake_256(b"sigcast/1/effs-nonce-key\0" + secret).digest(32)
    prefix = b"sigcast/1/effs-nonce\0" + nonce_key + vector["fresh_bytes"]
    streams = (shake_256(prefix + flow.uint(row, 2) + message) for row in range(key.t))
    nonces = [int.from_bytes(stream.digest(width + 16), "big") % n for stream in streams]
    commitments = [(u * pow(2, -key.bits, n)) ** 2 % n for u in nonces]
    b = effs.challenge(key, commitments, message)
    bits = "".join(f"{byte:08b}" for byte in b)
    answers = []
    for row, u in enumerate(nonces):
        y = u * prod(s for j, s in enumerate(roots) if bits[row * key.k + j] == "1") % n
        answers.append(min(y, n - y))
    numbers = b"".join(flow.uint(number, width) for number in answers + commitments[1:])
    assert b + numbers == vector["signature"]


@pytest.mark.parametrize("y", [0, 1, 2, 2**255 - 16])
def test_ed25519_keys_that_are_weak_off_the_curve_or_not_canonical_do_not_load(y: int) -> None:
    with pytest.raises(ValueError, match="curve point|small order"):
        PublicKey("ed25519", y.to_bytes(32, "little"))
