"""The line reader keeps a fixed number of lines, or whole files, together."""

import gzip
from pathlib import Path

import pytest

import hws

LINES = [f"{number} {'é' * (number * 7 % 40)}" if number % 11 else "" for number in range(600)]
GROUPS = [LINES[at : at + 3] for at in range(0, 600, 3)]
SMALL = {"item_bytes": 200}


@pytest.mark.parametrize("path", ["a.txt", "a.txt.gz"])
@pytest.mark.parametrize(("ending", "last"), [("\n", ""), ("\r\n", "\r\n"), ("\n", "\n\n"), ("\r", "\r")])
def test_groups_are_whole_on_any_number_of_instances(files, path, ending, last):
    text = (ending.join(LINES) + last).encode()
    Path(path).write_bytes(gzip.compress(text) if path.endswith(".gz") else text)
    for instances in (1, 4, 41):
        assert files.read(path, instances, lines_per_record=3, limits=SMALL) == GROUPS


def test_groups_as_rows_and_in_blocks(files):
    Path("a.txt").write_text("\n".join(LINES))
    rows = files.read("a.txt", 4, lines_per_record=3, batches=True, index="n", limits=SMALL)
    assert rows == [{"lines": lines, "n": number} for number, lines in enumerate(GROUPS)]
    blocks = [bytes(block).decode() for block in files.items("a.txt", 4, lines_per_record=3, blocks=True, limits=SMALL)]
    assert "".join(blocks) == "\n".join(LINES) and {len(block.splitlines()) % 3 for block in blocks} == {0}


def test_a_short_last_group_is_named(files):
    Path("a.txt").write_text("\n".join(LINES[:-1]))
    with pytest.raises(hws.InputError, match=r"a\.txt, line 598: the last record has 2 of the 3 lines"):
        files.read("a.txt", 4, lines_per_record=3)


def test_whole_files_stay_on_one_instance(files):
    Path("a.txt").write_text("\n".join(LINES))
    Path("b.txt.gz").write_bytes(gzip.compress("\n".join(LINES * 9).encode(), 0))
    shares = [files.rows_of(reader.generate()) for reader in files.readers(".", 20, whole_files=True, limits=SMALL)]
    assert list(filter(None, shares)) == [LINES, LINES * 9]
