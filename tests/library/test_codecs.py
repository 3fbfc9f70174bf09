import random
from collections import Counter

import pytest
from launching import EXAMPLES

import hws
from hws.channels.codecs import Lz4, Zstd
from hws.topology.references import load_reference

FOLDER = EXAMPLES / "encrypted"
Encrypt = load_reference(f"{FOLDER}/encrypt.py:Encrypt")


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("HWS_SECRET", "5e" * 32)


@pytest.mark.parametrize("codec", [Lz4, Zstd, Encrypt])
def test_frames_come_back(codec):
    for data in (b"", b"x", random.Random(1).randbytes(200_000), b"text " * 50_000):
        assert codec().decode(memoryview(codec().encode(memoryview(data)))) == data


@pytest.mark.parametrize("codec", [Lz4, Zstd])
def test_a_frame_over_2_gib(codec):
    size = 2**31 + 5
    packed = codec().encode(bytes(size))
    assert len(packed) < size // 100
    data = codec().decode(packed)
    assert len(data) == size
    assert data[-(2**20) :] == bytes(2**20)


def test_encrypted_frames_hide_their_content_and_show_changes(monkeypatch):
    frames = [Encrypt().encode(b"plain text") for _ in range(2)]
    assert frames[0] != frames[1]
    assert b"plain" not in frames[0]
    with pytest.raises(hws.InputError, match="changed"):
        Encrypt().decode(frames[0][:25] + bytes([frames[0][25] ^ 1]) + frames[0][26:])
    monkeypatch.setenv("HWS_SECRET", "6f" * 32)
    with pytest.raises(hws.InputError, match="secrets differ"):
        Encrypt().decode(frames[0])


def test_the_encrypted_example(job, monkeypatch):
    job.run(FOLDER / "topology.toml", ranks=2)
    expected = Counter((FOLDER / "data/note.txt").read_text().split())
    assert sorted(job.lines("counts.tsv")) == sorted(f"{word}\t{n}" for word, n in expected.items())
    assert not any(b"5e5e5e5e" in path.read_bytes() for path in job.folder.rglob("*") if path.is_file())
    monkeypatch.delenv("HWS_SECRET")
    assert "set HWS_SECRET" in job.run(FOLDER / "topology.toml", status=2).stderr
