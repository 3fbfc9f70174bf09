"""The items of a JSON array are those of `json.load`, wherever the blocks end."""

import json
from pathlib import Path

import pytest

import hws

ROWS = [
    {"n": n * 1001, "text": 'é𝄞"],\n\\' * (n % 9), "list": [{"x": -n / 7e9}], "flag": n % 2 == 0} for n in range(60)
]


@pytest.mark.parametrize("style", [{}, {"indent": 2, "ensure_ascii": False}, {"separators": (",", ":")}])
@pytest.mark.parametrize("items", [ROWS, [], [123456789, 1.5e-10, None, "a", [], float("-inf"), 98765] * 9])
def test_items_are_records(files, style, items):
    Path("a.json").write_text(json.dumps(items, **style))
    for size in (5, 37, 1 << 20):
        assert files.read("a.json", 2, use="json", limits={"item_bytes": size}) == items


def test_objects_are_rows(files):
    Path("a.json").write_bytes(("\ufeff" + json.dumps(ROWS, indent=1)).replace("\n", "\r\n").encode())
    Path("b.json").write_text(json.dumps(ROWS))
    assert files.read(".", 2, use="json", batches=True, limits={"item_bytes": 900}) == ROWS * 2
    numbered = files.read(".", 2, use="json", columns=["n"], index="row")
    assert numbered == [{"n": row["n"], "row": number} for number, row in enumerate(ROWS * 2)]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('[\n{"a": 1},\n{"a": 2}', "line 3: the file ends before"),
        ('[\n{"a": 1},\n{"a":\n oops}]', "line 4: the JSON is not valid at 'oops"),
        ('[\n{"a": 1}\n{"a": 2}]', 'line 3: "," or "]" must follow'),
        ('[{"a": 1},\n]', "line 2: the JSON is not valid"),
        ('{"a": 1}\n{"a": 2}', 'line 1: the file is not one JSON array.*"jsonl"'),
        ("[1]\n[2]", "line 2: the file is not one JSON array"),
        ('[{"a":\n1},\n\n{"a": "x"}]', "line 4: 'x' is in column \"a\""),
    ],
)
def test_a_fault_is_named_with_its_line(files, text, problem):
    Path("a.json").write_text(text)
    with pytest.raises(hws.InputError, match=f"a.json, {problem}"):
        files.read("a.json", use="json", batches=True)
