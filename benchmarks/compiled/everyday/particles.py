# mypy: allow-untyped-defs, allow-untyped-calls, no-check-untyped-defs
import heapq
import itertools
import math
from dataclasses import dataclass

import numpy as np

import hws


@dataclass
class FourVector:
    e: float
    px: float
    py: float
    pz: float

    def __add__(self, other):
        return FourVector(self.e + other.e, self.px + other.px, self.py + other.py, self.pz + other.pz)

    @property
    def mass(self):
        return math.sqrt(max(self.e**2 - self.px**2 - self.py**2 - self.pz**2, 0))


def massless(pt, eta, phi):
    return FourVector(pt * math.cosh(eta), pt * math.cos(phi), pt * math.sin(phi), pt * math.sinh(eta))


class Dimuons(hws.Filter):
    def process(self, port, event):
        pt, eta, phi = event["pt"], event["eta"], event["phi"]
        for i, j in itertools.combinations(range(len(pt)), 2):
            if event["charge"][i] != event["charge"][j]:
                mass = math.sqrt(2 * pt[i] * pt[j] * (math.cosh(eta[i] - eta[j]) - math.cos(phi[i] - phi[j])))
                if 60 < mass < 120:
                    self.send({"event": event["event"], "mass": mass})


class LeadingPair(hws.Filter):
    def process(self, port, event):
        if len(event["pt"]) < 2:
            return
        muons = sorted(zip(event["pt"], event["eta"], event["phi"], strict=True), reverse=True)
        self.send((massless(*muons[0]) + massless(*muons[1])).mass)


class MissingEnergy(hws.Filter):
    def start(self):
        self.edges, self.counts = np.linspace(0, 200, 41), np.zeros(42)

    def process(self, port, event):
        x = -sum(pt * np.cos(phi) for pt, phi in zip(event["pt"], event["phi"], strict=True))
        y = -sum(pt * np.sin(phi) for pt, phi in zip(event["pt"], event["phi"], strict=True))
        self.counts[np.searchsorted(self.edges, np.hypot(x, y))] += event["weight"]

    def finish(self):
        self.send(self.counts.tolist())


class Isolation(hws.Filter):
    def process(self, port, event):
        for i, pt in enumerate(event["pt"]):
            cone = 0
            for j, other in enumerate(event["pt"]):
                dphi = (event["phi"][i] - event["phi"][j] + math.pi) % (2 * math.pi) - math.pi
                if i != j and math.hypot(event["eta"][i] - event["eta"][j], dphi) < 1.0:
                    cone += other
            self.send({"event": event["event"], "muon": i, "cone": cone, "isolated": cone / pt < 0.15})


class Tags(hws.Filter):
    def process(self, port, event):
        out = {"event": event["event"]}
        if event["trigger"] & 1:
            out["single"] = True
        if event["trigger"] & 2:
            out["double"] = True
        if event["pt"]:
            out["leading"] = max(event["pt"])
        if sum(event["charge"]) != 0:
            out["charge"] = sum(event["charge"])
        if any(abs(eta) > 2 for eta in event["eta"]):
            out["forward"] = True
        if event["weight"] > 1:
            out["weight"] = event["weight"]
        self.send(out)


class Hardest(hws.Filter):
    def start(self):
        self.heap = []

    def process(self, port, event):
        entry = (sum(event["pt"]), event["event"])
        if len(self.heap) < 10:
            heapq.heappush(self.heap, entry)
        elif entry > self.heap[0]:
            heapq.heapreplace(self.heap, entry)

    def finish(self):
        self.send(sorted(self.heap))
