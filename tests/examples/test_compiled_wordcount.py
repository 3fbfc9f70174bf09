import random
from collections import Counter

from launching import ROOT

from hws.testing import run_topology


def test_counts(tmp_path):
    rng = random.Random(0)
    words = [*(f"w{number}" * (1 + number % 9) for number in range(3000)), "é", "日本", "€\x00"]
    ends = [" ", " ", " " * 11, "\t", "\u2003", "\n", "\r\n", "\n\n"]
    text = "".join(rng.choice(words) + rng.choice(ends) for _ in range(40_000)) + "last"
    (tmp_path / "text.txt").write_bytes(text.encode())
    params = {"input": str(tmp_path / "text.txt")}
    found = run_topology(ROOT / "examples/wordcount/compiled.toml", params, outputs=["add"], ranks=2).outputs["add"]
    assert sorted(found) == sorted(Counter(text.split()).items())
