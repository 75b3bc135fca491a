"""The reference verifier agrees with the published vectors."""

import json
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from reference import detached, evidence, flow

VECTORS = json.loads((Path(__file__).parents[1] / "docs/vectors/flow.json").read_bytes())
PUBLIC_KEY = bytes.fromhex(VECTORS["public_key"])
DETACHED = json.loads((Path(__file__).parents[1] / "docs/vectors/detached.json").read_bytes())

each_manifest = pytest.mark.parametrize(
    "vector", DETACHED["manifests"], ids=lambda vector: f"{len(vector['payloads'])} payloads"
)


def test_key_id() -> None:
    assert flow.key_id(PUBLIC_KEY).hex() == VECTORS["key_id"]


@pytest.mark.parametrize("vector", VECTORS["vectors"], ids=lambda vector: vector["name"])
def test_vector(vector: dict[str, str]) -> None:
    try:
        content = flow.verify(bytes.fromhex(vector["packet"]), PUBLIC_KEY, vector["stream"])
    except flow.Refused as refusal:
        assert refusal.reason == vector["result"]
    else:
        assert ("piece" if content.is_piece else "payload") == vector["result"]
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


def test_run_may_not_continue_the_one_before() -> None:
    def two_runs(hint: int, first: int) -> bytes:
        runs = ((0, 2**32 - 1), (hint, first))
        header = b"\x01" + bytes(21) + flow.uint(1, 2)
        return header + b"".join(flow.uint(h, 1) + flow.uint(f, 4) + bytes(34) for h, f in runs)

    assert len(detached.parse_manifest(two_runs(hint=0, first=1)).listings) == 2
    assert len(detached.parse_manifest(two_runs(hint=1, first=0)).listings) == 2
    with pytest.raises(flow.Refused, match="malformed"):
        detached.parse_manifest(two_runs(hint=0, first=0))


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
