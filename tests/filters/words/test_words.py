import pickle
import random
import sys
from collections import Counter

import numpy as np
import pytest
from launching import EXAMPLES

from hws.filters import CountWords, SumWords
from hws.filters.words.table import WordTable

FOLDER = EXAMPLES / "wordcount"
SPACES = [character for character in map(chr, range(sys.maxunicode + 1)) if character.isspace()]
NEARLY_SPACES = "\0\x08\x0e\x1b!\x7f\x84\x86\xa1\xe0\u0145\u167f\u1681\u180e\u200b\u2027\u202a\u2060\u3001\ufeff😀"


def random_text(seed, words):
    rng = random.Random(seed)
    alphabet = rng.choice(["ab", "a\0", "abcdefgh", NEARLY_SPACES])
    lengths = [*range(1, 20), 31, 32, 33, 63, 64, 65, 200]
    vocabulary = ["".join(rng.choices(alphabet, k=rng.choice(lengths))) for _ in range(1 + words // 3)]
    spaces = rng.choice([SPACES, [" "], ["\u3000", "\xa0"], [" " * 70, "\n"]])
    return "x" + "".join(rng.choice(vocabulary) + rng.choice(spaces) for _ in range(words))[: -rng.randrange(1, 3)]


def as_lines(counts):
    return sorted(f"{word}\t{count}" for word, count in counts.items())


def counted(blocks, **options):
    count, add, output = CountWords(**options), SumWords(), []
    count.send = lambda record: add.process("in", record)
    add.send = output.append
    add.start()
    for block in blocks:
        count.process("in", block)
        count.table = pickle.loads(pickle.dumps(count.table))
    count.finish()
    add.finish()
    return sorted(line for lines in output for line in lines.split("\n"))


@pytest.mark.parametrize("seed", range(60))
def test_counts_equal_counter(seed):
    blocks = [random_text(seed, words) for words in (0, 1, 7, 40 * seed, 300)]
    memory = 1000 if seed % 2 else 2**30
    assert counted(blocks, memory=memory) == as_lines(Counter(" ".join(blocks).split()))


def test_every_character_splits_or_not_as_in_python():
    characters = [chr(code) for code in range(0x11000) if not 0xD800 <= code < 0xE000]
    text = " ".join(f"a{character}b" for character in characters)
    assert counted([text]) == as_lines(Counter(text.split()))


def test_a_wide_space_may_straddle_two_windows():
    blocks = ["a" * length + space + "b" for length in range(58, 66) for space in SPACES]
    assert counted(blocks) == as_lines(Counter(" ".join(blocks).split()))


def test_the_densest_text_and_words_of_megabytes():
    long = "w" * 3_000_000
    text = "a " * 5000 + f"{long} {long}x x{long} {long}"
    assert counted([text.encode()]) == as_lines(Counter(text.split()))


def test_long_words_with_equal_hashes_stay_apart():
    # These eight bytes zero a factor of the hash, so the next eight make no difference to it.
    blind = (0x2D358DCCAAFF78A5).to_bytes(8, "little")
    words = [blind + b"11111111", blind + b"11111112", blind + b"21111111", blind + b"11111111"]
    table = WordTable(seed=3)
    table.add(np.frombuffer(b" ".join(words), np.uint8))
    assert len(set(table.slots[::3][table.slots[1::3] != 0])) == 1
    [(_, text, counts)] = table.shards(1)
    assert dict(zip(bytes(text).split(), counts.tolist(), strict=True)) == Counter(words)


def test_counts_go_beyond_32_bits():
    table = WordTable(seed=3)
    for _ in range(2):
        table.add(np.frombuffer(b"hot", np.uint8), np.array([2**61]))
    assert table.lines() == f"hot\t{2**62}"


@pytest.mark.parametrize(
    ("topology", "ranks", "transport"),
    [
        ("topology.toml", None, "auto"),
        ("topology.toml", 2, "mpi"),
        ("topology.toml", 5, "shm"),
        ("topology.toml", 7, "auto"),
        ("by_record.toml", 1, "auto"),
        ("by_record.toml", 2, "shm"),
        ("by_record.toml", 5, "mpi"),
    ],
)
def test_the_example_equals_counter(job, topology, ranks, transport):
    plain_start = "plain words\n" * 1000  # A file with a NUL near its start would be refused as binary.
    text = plain_start + "\n".join(random_text(seed, 5000) for seed in range(12))
    (job.folder / "in.txt").write_bytes(text.encode())
    stated = (FOLDER / topology).read_text().replace('"labeled"', f'"labeled"\ntransport = "{transport}"')
    job.write(topology, stated.replace("filters.py", str(FOLDER / "filters.py")))
    job.run(topology, ranks=ranks, input="in.txt")
    assert sorted(job.lines("counts.tsv")) == as_lines(Counter(text.split()))


@pytest.mark.parametrize("topology", ["topology.toml", "by_record.toml"])
def test_default_empty_and_latin_input(job, topology):
    job.run(FOLDER / topology)
    text = " ".join(path.read_text(encoding="utf-8") for path in FOLDER.glob("data/*.txt"))
    assert sorted(job.lines("counts.tsv")) == as_lines(Counter(text.split()))
    job.run(FOLDER / topology, ranks=2, input=job.write("empty.txt", ""))
    assert job.lines("counts.tsv") == []
    (job.folder / "latin.txt").write_bytes("água\xa0é água".encode("latin-1"))
    job.run(FOLDER / topology, input="latin.txt", encoding="latin-1")
    assert sorted(job.lines("counts.tsv")) == ["água\t2", "é\t1"]
