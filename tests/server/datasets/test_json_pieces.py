"""Read in blocks of a few bytes, JSON gives what Python's parser makes of the whole."""

import json
import random

import pytest

from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.formats import json_pieces, parsing
from augfeed_server.datasets.formats.json_pieces import read_pieces
from augfeed_server.datasets.problems import Fault
from tests.server.datasets.helpers import write

TEXTS = ["}, {", '"], [', "\\", '\\"', "\\\\", "caf\u00e9 \U0001f408", "\n", "a"]


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(parsing, "BLOCK_BYTES", 13)
    monkeypatch.setattr(json_pieces, "_CACHED_BYTES", 29)


def value(rng, depth):
    kind = rng.randrange(4 if depth else 2)
    if kind < 2:
        return rng.choice(TEXTS) if kind else rng.choice([1.5, None, -3])
    items = [value(rng, depth - 1) for _ in range(rng.randrange(5))]
    return items if kind == 2 else {f"{rng.choice(TEXTS)}{at}": item for at, item in enumerate(items)}


def document(rng):
    content = {f"{rng.choice(TEXTS)}{at}": value(rng, 3) for at in range(6)}
    return json.dumps(content, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5)


def joined(pieces):
    whole = {}
    for piece in pieces:
        for key, part in piece.items():
            whole[key] = (
                part if key not in whole else whole[key] + part if type(part) is list else whole[key] | part
            )
    return whole


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_pieces_add_up_to_the_whole(root, encoding):
    rng, count = random.Random(0), 0
    for _ in range(60):
        text = document(rng)
        pieces = list(read_pieces(Disk(), write(root / "a.json", text, encoding), json.loads))
        assert joined(pieces) == json.loads(text)
        count += len(pieces)
    assert count > 100  # so many documents were cut


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_error_has_its_position_in_the_whole(root, encoding):
    rng, errors = random.Random(1), 0
    for _ in range(200):
        text = document(rng)
        at = rng.randrange(1, len(text))
        text = text[:at] + rng.choice(["", '"', ",", "]", "{"]) + text[at + rng.choice([0, 1, len(text)]) :]
        try:
            json.loads(text)
        except json.JSONDecodeError as error:
            expected = f"not valid JSON: {error}"
        else:
            continue
        with pytest.raises(Fault) as caught:
            list(read_pieces(Disk(), write(root / "a.json", text, encoding), json.loads))
        assert caught.value.cause == expected
        errors += 1
    assert errors > 100


def test_a_byte_that_is_no_unicode(root):
    data = b'{"a": [' + b'{"b": 1}, ' * 20 + b'{"b": "\xe9"}]}'
    with pytest.raises(Fault, match=f"not Unicode text at byte {data.index(0xE9)};"):
        list(read_pieces(Disk(), write(root / "a.json", data), json.loads))


def test_a_quote_that_is_not_closed_does_not_fill_the_memory(root, monkeypatch):
    monkeypatch.setattr(limits, "JSON_VALUE_BYTES", 100)
    with pytest.raises(Fault, match=r"after line 1 .* is not closed"):
        list(read_pieces(Disk(), write(root / "a.json", '{"a": ["' + "[1], " * 100), json.loads))
