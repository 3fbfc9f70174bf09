"""BGZF, by the layout in the SAM specification."""

import gzip
import random
import struct
from pathlib import Path

import pytest

import hws

END_MARKER = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
ROWS = [{"n": n, "text": random.Random(n).randbytes(300).hex()} for n in range(400)]


def blocks_of(path):
    data, blocks = Path(path).read_bytes(), []
    while data:
        *fields, size = struct.unpack_from("<4s6xH2sHH", data)
        assert fields == [b"\x1f\x8b\x08\x04", 6, b"BC", 2]
        blocks.append(data[: size + 1])
        assert len(gzip.decompress(blocks[-1])) <= 1 << 16
        data = data[size + 1 :]
    return blocks


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("rows", [[], ROWS])
def test_bgz_is_written_in_blocks(files, rows, live):
    files.write("a.jsonl.bgz", rows, live=live)
    assert blocks_of("a.jsonl.bgz")[-1] == END_MARKER
    assert files.read("a.jsonl.bgz", 3, limits={"item_bytes": 5000}) == rows


def test_blocks_that_producers_made_have_one_marker(files):
    writer = files.writer("a.jsonl.bgz")
    writer.start()
    for rows in ROWS, ROWS[:1], ROWS:
        writer.send_batch(files.writer("a.jsonl.bgz").writer.prepared(rows))
    writer.finish()
    writer.commit()
    assert blocks_of("a.jsonl.bgz").count(END_MARKER) == 1
    assert files.read("a.jsonl.bgz") == ROWS + ROWS[:1] + ROWS


def test_bytes_that_do_not_compress_fit_their_blocks(files):
    rows = [{"noise": random.Random(0).randbytes(200_000)}]
    assert len(blocks_of(files.write("a.parquet.bgz", rows))) == 5
    assert files.read("a.parquet.bgz") == rows


@pytest.mark.parametrize("instances", [1, 3])
@pytest.mark.parametrize("name", ["cut.txt.gz", "cut.txt.bgz", "cut.csv.gz"])
def test_a_file_that_is_cut_between_blocks_is_refused(files, name, instances):
    blocks = blocks_of(files.write("a.txt.bgz", ["text"] * 40_000))
    for kept in blocks[:1], blocks[:-1], blocks + blocks[:1]:
        Path(name).write_bytes(b"".join(kept))
        with pytest.raises(hws.InputError, match=f"{name}.*truncated"):
            files.read(name, instances, limits={"item_bytes": 5000})


def test_plain_members_need_no_marker(files):
    whole, plain = Path(files.write("a.txt.bgz", ["a"])).read_bytes(), gzip.compress(b"a\n")
    for members in [plain], [whole, plain], [plain, whole], [whole, whole]:
        Path("b.txt.bgz").write_bytes(b"".join(members))
        assert files.read("b.txt.bgz") == ["a"] * len(members)
