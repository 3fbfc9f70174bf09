# mypy: allow-untyped-defs, allow-untyped-calls, no-check-untyped-defs
import re
from collections import Counter

import hws

COMPLEMENT = str.maketrans("ACGTN", "TGCAN")
STOPS = {"TAA", "TAG", "TGA"}


class GcContent(hws.Filter):
    def process(self, port, read):
        seq = read["sequence"].upper()
        gc = (seq.count("G") + seq.count("C")) / len(seq) if seq else 0
        self.send({"id": read["id"], "gc": gc})


class TrimQuality(hws.Filter):
    def process(self, port, read):
        scores = [ord(c) - 33 for c in read["quality"]]
        end = len(scores)
        while end > 0 and scores[end - 1] < 20:
            end -= 1
        if end >= 30 and sum(scores[:end]) / end > 20:
            self.send({"id": read["id"], "sequence": read["sequence"][:end], "quality": read["quality"][:end]})


class CanonicalKmers(hws.Filter):
    def start(self):
        self.counts = Counter()

    def process(self, port, read):
        seq = read["sequence"]
        for i in range(len(seq) - 5):
            kmer = seq[i : i + 6]
            if "N" not in kmer:
                self.counts[min(kmer, kmer.translate(COMPLEMENT)[::-1])] += 1

    def finish(self):
        self.send(self.counts.most_common(20))


class Demultiplex(hws.Filter):
    def start(self):
        self.barcodes = {"ACGTAC": "liver", "TTGACA": "heart", "GGCATT": "lung"}

    def process(self, port, read):
        tag = read["sequence"][:6]
        distances = {name: sum(a != b for a, b in zip(tag, code, strict=False)) for code, name in self.barcodes.items()}
        best = min(distances, key=distances.get)
        self.send({"id": read["id"], "sample": best if distances[best] <= 2 else None})


class Cigar(hws.Filter):
    def process(self, port, read):
        span = 0
        for length, op in re.findall(r"(\d+)([MIDNS])", read["cigar"]):
            if op in "MDN":
                span += int(length)
        self.send({"id": read["id"], "start": read["pos"], "end": read["pos"] + span})


class OpenFrames(hws.Filter):
    def process(self, port, read):
        seq = read["sequence"]
        for frame in range(3):
            start = None
            for i in range(frame, len(seq) - 2, 3):
                codon = seq[i : i + 3]
                if codon == "ATG" and start is None:
                    start = i
                elif codon in STOPS and start is not None:
                    self.send({"id": read["id"], "frame": frame, "length": i + 3 - start})
                    start = None
