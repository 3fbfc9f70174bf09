import random
import subprocess
import sys
from collections import Counter

import pytest
from launching import EXAMPLES

import hws
from hws.objects.references import load_reference
from hws.streams.codecs import Lz4, Zstd

FOLDER = EXAMPLES / "encrypted"
Encrypt = load_reference(f"{FOLDER}/encrypt.py:Encrypt")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def encrypt(**options):
    codec = Encrypt(**options)
    codec.start()
    return codec


@pytest.mark.parametrize("codec", [Lz4, Zstd, encrypt])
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


def test_encrypted_frames_hide_their_content_and_show_changes():
    frames = [encrypt().encode(b"plain text") for _ in range(2)]
    assert frames[0] != frames[1]
    assert b"plain" not in frames[0]
    with pytest.raises(hws.InputError, match="changed"):
        encrypt().decode(frames[0][:25] + bytes([frames[0][25] ^ 1]) + frames[0][26:])
    with pytest.raises(hws.InputError, match="secrets differ"):
        encrypt(secret="other.key").decode(frames[0])


def test_the_encrypted_example(job):
    job.run(FOLDER / "topology.toml", ranks=2)
    expected = Counter((FOLDER / "data/note.txt").read_text().split())
    assert sorted(job.lines("counts.tsv")) == sorted(f"{word}\t{n}" for word, n in expected.items())
    assert (job.folder / "secret.key").stat().st_mode & 0o777 == 0o600
    job.write("secret.key", "short")
    assert "the `secret` file has under 32 bytes" in job.run(FOLDER / "topology.toml", status=1).stderr


def test_the_encrypted_example_says_what_to_install(job):
    code = "import sys; sys.modules['cryptography'] = None; from hws.cli import main; sys.exit(main())"
    words = [sys.executable, "-c", code, "check", FOLDER / "topology.toml"]
    result = subprocess.run(words, cwd=job.folder, capture_output=True, text=True, timeout=120)
    assert result.returncode == 2
    assert result.stderr.splitlines()[0].endswith('pip install "hws[encryption]"')
    assert "Traceback" not in result.stderr
