"""The reference verifier agrees with the published vectors."""

import json
from pathlib import Path

import pytest

from reference import flow

VECTORS = json.loads((Path(__file__).parents[1] / "docs/vectors/flow.json").read_bytes())
PUBLIC_KEY = bytes.fromhex(VECTORS["public_key"])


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
