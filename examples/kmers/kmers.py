"""Finds the canonical k-mers of reads: the lesser of each k-mer and its reverse complement."""

import hws


@hws.compiled
class Kmers(hws.Filter):
    def __init__(self, k: int) -> None:
        if not 1 <= k <= 31:
            raise ValueError(f"k must be from 1 to 31, to fit in 64 bits, and is {k}")
        self.k = k

    def process(self, port: str, read: dict[str, str]) -> None:
        shift = 2 * (self.k - 1)
        forward = reverse = length = 0
        for base in read["sequence"].upper():
            code = "ACGT".find(base)
            if code < 0:  # Such as N. No k-mer spans it.
                length = 0
                continue
            forward = (forward & ((1 << shift) - 1)) << 2 | code
            reverse = reverse >> 2 | (3 - code) << shift
            length += 1
            if length >= self.k:
                self.send({"kmer": min(forward, reverse)})
