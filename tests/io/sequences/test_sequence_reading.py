"""FASTQ and FASTA give the records that were written, however they are laid out and shared."""

import gzip
import random
import textwrap
from pathlib import Path

import pyarrow as pa
import pytest

import hws

SMALL = {"item_bytes": 300}


def reads(count=150, seed=1):
    chance = random.Random(seed)
    sequences = ["".join(chance.choices("ACGTN", k=chance.choice([0, 1, 7, 30, 90]))) for _ in range(count)]
    return [
        {"name": f"r{number} é @+>", "sequence": bases, "quality": "".join(chance.choices("@@++I>", k=len(bases)))}
        for number, bases in enumerate(sequences)
    ]


def wrapped(text, width):
    return "\n".join(textwrap.wrap(text, width))


def fastq(rows, width=1000):
    return "".join(
        f"@{row['name']}\n{wrapped(row['sequence'], width)}\n+\n{wrapped(row['quality'], width)}\n" for row in rows
    )


def fasta(rows, width=1000):
    return "".join(f">{row['name']}\n{wrapped(row['sequence'], width)}\n" for row in rows)


LAYOUTS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last line feed": lambda text: text[:-1],
    "blank lines around": lambda text: f"\n{text}\n\n\n\n\n",
    "trailing spaces": lambda text: text.replace("\n", " \t\n") + " \n",
    "bom": lambda text: "\ufeff" + text,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("width", [1000, 20])
@pytest.mark.parametrize("make", [fastq, fasta])
def test_records_are_whole_on_any_number_of_instances(files, make, width, layout):
    rows, path = reads(), f"a.{make.__name__}"
    Path(path).write_bytes(LAYOUTS[layout](make(rows, width)).encode())
    if make is fasta:
        rows = [{"name": row["name"], "sequence": row["sequence"]} for row in rows]
    for instances in (1, 3, 41):
        assert files.read(path, instances, limits=SMALL) == rows


@pytest.mark.parametrize("make", [fastq, fasta])
def test_a_plain_file_is_shared_as_batches(files, make):
    path = f"a.{make.__name__}"
    Path(path).write_text(make(reads(600)))
    shares = [list(reader.generate()) for reader in files.readers(path, 3)]
    assert all(isinstance(item, hws.Batch) for share in shares for item in share)
    assert all(150 < len(files.rows_of(share)) < 250 for share in shares)


def test_compressed_files_columns_and_index(files):
    rows = reads()
    Path("a.FQ.gz").write_bytes(gzip.compress(fastq(rows[:50]).encode()))
    Path("b.fastq").write_text(fastq(rows[50:]))
    found = files.read(["a.FQ.gz", "b.fastq"], 3, columns=["sequence"], index="row", limits=SMALL)
    assert found == [{"sequence": row["sequence"], "row": number} for number, row in enumerate(rows)]


def test_fasta_comments_and_spaces_are_no_letters(files):
    Path("a.fa").write_text("; made by hand\n>a\nAC GT \n;x\n\nac-*\n>b\n>c\nT")
    assert [tuple(row.values()) for row in files.read("a.fa")] == [("a", "ACGTac-*"), ("b", ""), ("c", "T")]


@pytest.mark.parametrize("instances", [1, 3])
@pytest.mark.parametrize(
    ("broken", "problem"),
    [
        ("@x\nACGT\n+\nII\n", "has 4 bases but 2 quality scores"),
        ("@x\nACGT\n+\nIIIII\n", "has 4 bases but 5 quality scores"),
        ("@x\nACGT\n", 'has no "\\+" line'),
        ("@x\n", 'has no "\\+" line'),
        ("x\nACGT\n+\nIIII\n", 'must begin with "@"'),
    ],
)
def test_a_broken_fastq_record_is_named(files, instances, broken, problem):
    Path("a.fq").write_text(fastq(reads(100)) + broken + fastq(reads(20)))
    with pytest.raises(hws.InputError, match=f"a.fq, line 401: .*{problem}"):
        files.read("a.fq", instances, limits=SMALL)


@pytest.mark.parametrize("make", [fastq, fasta])
def test_broken_records_can_be_skipped(files, capsys, make):
    path, rows = f"a.{make.__name__}", reads()
    broken = ["@x\nACGT\n+\n@I\n", "@y\nAC\n", "@z"] if make is fastq else [">x\nAC>y\nGT\n"] * 3
    Path(path).write_text("".join(make(rows[at * 50 : at * 50 + 50]) + text for at, text in enumerate(broken)))
    for instances in (1, 7):
        found = files.read(path, instances, errors="skip", columns=["name"], limits=SMALL)
        assert found == [{"name": row["name"]} for row in rows]
    assert "skipped 3 bad rows" in capsys.readouterr().err


@pytest.mark.parametrize("width", [1000, 20])
@pytest.mark.parametrize("make", [fastq, fasta])
def test_an_archive_is_shared_and_records_know_their_lines(files, make, width):
    path, rows = f"a.{make.__name__}.gz", reads(300)
    Path(path).write_bytes(gzip.compress(make(rows, width).encode()))
    readers, names = files.readers(path, 3, limits=SMALL), []
    for reader in readers:
        first = len(names)
        for item in reader.generate():
            names += item.data["name"].to_pylist()
        assert len(names) - first > 50
    assert names == [row["name"] for row in rows]
    assert reader.place_of_record(len(item.data) - 1) == f"{path}, line {make(rows[:-1], width).count(chr(10)) + 1}"


@pytest.mark.parametrize("make", [fastq, fasta])
def test_rows_are_written_as_records_and_strings_as_lines(files, make):
    path, rows = f"a.{make.__name__}", reads()
    files.write(path, rows[:50], pa.RecordBatch.from_pylist(rows[50:99]), make(rows[99:]).splitlines())
    assert Path(path).read_text() == make(rows)
    with pytest.raises(hws.InputError, match="must have name, sequence"):
        files.write(path, [{"name": "a"}])


@pytest.mark.parametrize("end", ["@x", "@x\nACGT\n", "@x\nACGT\n+\n"])
def test_a_truncated_fastq_file_is_refused(files, end):
    Path("a.fq.gz").write_bytes(gzip.compress((fastq(reads(100)) + end).encode()))
    with pytest.raises(hws.InputError, match=r"a\.fq\.gz, line 401: the FASTQ record that begins here has"):
        files.read("a.fq.gz", limits=SMALL)


@pytest.mark.parametrize(("text", "line"), [("\nACGT\n>a\nAC\n", 2), (">a\nAC\n" * 200 + ">b\nAC>c\nGT\n", 401)])
def test_a_broken_fasta_record_is_named(files, text, line):
    Path("a.fa").write_text(text)
    with pytest.raises(hws.InputError, match=f'a.fa, line {line}: .*">"'):
        files.read("a.fa", 2, limits=SMALL)


@pytest.mark.parametrize("instances", [1, 3, 17])
def test_a_quality_may_be_wrapped_under_a_sequence_that_is_not(files, instances):
    rows = [{"name": f"r{n}", "sequence": "A" * n, "quality": ("@IIIIIII+IIIIIII" * 9)[:n]} for n in range(1, 120)]
    Path("a.fq").write_text("".join(f"@{n}\n{s}\n+\n{wrapped(q, 4)}\n" for n, s, q in map(dict.values, rows)))
    assert files.read("a.fq", instances, limits=SMALL) == rows


@pytest.mark.parametrize("bases", [4, 11])
def test_the_next_record_does_not_fill_up_a_short_quality(files, bases):
    Path("a.fq").write_text(f"@x\n{'A' * bases}\n+\nII\n@y\nACG\n+\nIII\n@z\nA\n+\nI\n")
    assert [row["name"] for row in files.read("a.fq", errors="skip")] == ["y", "z"]
