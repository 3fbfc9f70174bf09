"""`errors = "skip"` leaves bad rows and damaged files out, and lists each once."""

import gzip
import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws

GOOD = [{"n": n, "name": f"a\n{n}" if n % 7 == 0 else f"a {n}"} for n in range(120)]
FAULTS = {
    "a.csv": [b"1,2,3", b"oops,a", b"5,caf\xe9", b'6,"open', b'7,"a"b', b"8", b'9,"a\n\xff\nb"'],
    "a.jsonl": [b"{", b'{"n": "oops"}', b'{"name": "caf\xe9"}', b'{"n": 1} {"n": 2}', b'{"n": [1]}'],
}


def write_with_faults(name):
    """Returns the line of each fault."""
    text, lines, faults = b"n,name\n" if name == "a.csv" else b"", [], list(FAULTS[name])
    for row in GOOD:
        if row["n"] % 15 == 10 and faults:
            lines.append(text.count(b"\n") + 1)
            text += faults.pop(0) + b"\n"
        text += (f'{row["n"]},"{row["name"]}"' if name == "a.csv" else json.dumps(row)).encode() + b"\n"
    Path(name).write_bytes(text)
    return lines


def readers(files, path, instances=1, **options):
    found = files.readers(path, instances, errors="skip", **options)
    for reader in found:
        reader.run_dir = Path("run")
    return found


def read(files, path, instances=1, **options):
    return [row for reader in readers(files, path, instances, **options) for row in files.rows_of(reader.generate())]


def skipped():
    return [
        json.loads(line) for path in sorted(Path("run/skipped").iterdir()) for line in path.read_text().splitlines()
    ]


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize("instances", [1, 3])
def test_bad_rows_are_listed_with_their_lines(files, capfd, name, instances):
    lines = write_with_faults(name)
    assert read(files, name, instances, batches=True, index="at") == [{**row, "at": row["n"]} for row in GOOD]
    assert sorted((entry["file"], entry["line"]) for entry in skipped()) == [(name, line) for line in lines]
    assert {FAULTS[name][0].decode(), FAULTS[name][1].decode()} < {entry["text"] for entry in skipped()}
    assert sum(map(int, re.findall(r"warning: skipped (\d+) bad row", capfd.readouterr().err))) == len(lines)


def test_a_resume_lists_each_fault_once(files):
    for number in range(3):
        Path(f"{number}.jsonl").write_text('{"n": 1}\n{\n' * 4)
    options = {"limits": {"item_bytes": 20}}
    (whole,) = readers(files, "*.jsonl", **options)
    states = [(item, whole.save_state()) for item in whole.generate()]
    expected = skipped()
    assert len(expected) == 12
    for done, (_, state) in enumerate(states, 1):
        (reader,) = readers(files, "*.jsonl", **options)
        reader.restore_state(state)
        assert list(reader.generate()) == [item for item, _ in states[done:]]
        assert skipped() == expected


@pytest.mark.parametrize("extension", ["parquet", "arrow", "h5", "npy", "csv", "jsonl.gz"])
def test_a_damaged_file_among_sound_ones(files, extension):
    for name in "abc":
        files.write(f"{name}.{extension}", [{"x": 1.5, "y": 2.5}] * 3)
    Path(f"b.{extension}").write_bytes(bytes(range(256)))
    assert len(read(files, f"*.{extension}", 2)) == 6
    assert [entry["file"] for entry in skipped()] == [f"b.{extension}"]


def test_a_damaged_row_group_costs_only_its_rows(files):
    pq.write_table(pa.table({"n": range(30)}), "a.parquet", row_group_size=10, write_page_checksum=True)
    data = bytearray(Path("a.parquet").read_bytes())
    data[pq.read_metadata("a.parquet").row_group(1).column(0).data_page_offset - 5] ^= 255
    Path("a.parquet").write_bytes(data)
    assert read(files, "a.parquet", index="at") == [{"n": n, "at": n} for n in [*range(10), *range(20, 30)]]
    assert "rows 10 to 19" in skipped()[0]["error"]


def test_lines_with_bad_bytes_and_a_truncated_archive(files):
    Path("a.txt").write_bytes(b"one\n\x81\n\nthree\n\x81")
    for encoding in ("utf-8", "cp1252"):
        assert read(files, "a.txt", encoding=encoding) == ["one", "", "three"]
        assert [(entry["line"]) for entry in skipped()] == [2, 5]
    lines = list(map(str, range(9000)))
    Path("b.txt.gz").write_bytes(gzip.compress("\n".join(lines).encode())[:-3000])
    found = read(files, "b.txt.gz", limits={"item_bytes": 1000})
    assert len(found) > 5000
    assert found == lines[: len(found)]
    assert "truncated" in skipped()[0]["error"]


def test_every_row_before_the_damage_of_an_archive_is_read(files):
    text = "n,m\n" + "".join(f"{n},{n * n}\n" for n in range(9000))
    Path("a.csv.gz").write_bytes(gzip.compress(text.encode())[:-3000])
    found = [row["n"] for row in read(files, "a.csv.gz")]
    assert found == list(range(skipped()[0]["line"] - 2))


def test_a_wrong_option_or_header_is_not_skipped(files):
    Path("a.csv").write_text("n,m\n1,2\n")
    with pytest.raises(hws.InputError, match="no column"):
        read(files, "a.csv", columns=["x"])
    Path("a.csv").write_bytes(b"caf\xe9,m\na,b\nc,d\n")
    with pytest.raises(hws.InputError, match="header is not valid"):
        read(files, "a.csv")
