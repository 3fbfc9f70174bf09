import gzip
import random
from collections import Counter

import pyarrow.parquet as pq
import pytest
from launching import ROOT

from hws import TopologyError
from hws.testing import run_topology

TOPOLOGY = ROOT / "examples/kmers/topology.toml"


def counted(reads, k):
    pieces = (read[start : start + k].upper() for read in reads for start in range(len(read) - k + 1))
    forward, backward = str.maketrans("ACGT", "0123"), str.maketrans("ACGT", "3210")
    return Counter(int(min(it.translate(forward), it.translate(backward)[::-1]), 4) for it in pieces if "N" not in it)


@pytest.mark.parametrize(("k", "count", "ranks"), [(1, 50, 1), (31, 200, 3), (11, 4500, 2)])
def test_counts(k, count, ranks, tmp_path):
    """The last case has enough rows, and enough different ones, for the kernel that counts integers."""
    rng = random.Random(k)
    reads = ["".join(rng.choices("ACGTaN", [99, 99, 99, 99, 3, 1], k=rng.randrange(1, 250))) for _ in range(count)]
    text = "".join(f"@r\n{read}\n+\n{'I' * len(read)}\n" for read in reads)
    (path := tmp_path / "reads.fastq.gz").write_bytes(gzip.compress(text.encode(), 1))
    run_topology(TOPOLOGY, {"input": str(path), "k": k, "output": str(tmp_path / "out.parquet")}, ranks=ranks)
    found = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert list(found) == ["kmer", "count"]
    assert sorted(zip(*found.values(), strict=True)) == sorted(counted(reads, k).items())


def test_its_own_data(tmp_path):
    reads = (TOPOLOGY.parent / "data/reads.fastq").read_text().splitlines()[1::4]
    rows = run_topology(TOPOLOGY, outputs=["count"]).outputs["count"]
    assert {row["kmer"]: row["count"] for row in rows} == counted(reads, 21)


def test_a_k_that_does_not_fit_is_refused():
    with pytest.raises(TopologyError, match="k must be from 1 to 31"):
        run_topology(TOPOLOGY, {"k": 32})
