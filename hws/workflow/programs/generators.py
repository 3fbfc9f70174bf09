"""Gives a fork random numbers of its own. It would otherwise draw the same as every other fork of the rank."""

from __future__ import annotations

import gc
import pickle
import random
import sys
from typing import Any

from hws.support import digests


def reseed_for_fork(label: object) -> None:
    """Seeds each generator of `random` and NumPy, in place, from its state and a label that no other fork has.

    So one that the user seeded still gives the same numbers in each run.
    """
    numpy = sys.modules.get("numpy.random")
    kinds = (random.Random, numpy.BitGenerator, numpy.RandomState) if numpy else (random.Random,)
    gc.unfreeze()  # Or `get_objects` would leave some out.
    for generator in [thing for thing in gc.get_objects() if issubclass(type(thing), kinds)]:
        if isinstance(generator, random.SystemRandom):
            continue
        if isinstance(generator, random.Random):
            generator.seed(_seed(label, generator.getstate()))
        elif numpy and isinstance(generator, numpy.RandomState):
            # It draws from a BitGenerator, but holds back every second normal number.
            generator.set_state({**generator.get_state(legacy=False), "has_gauss": 0})
        else:
            # Unlike `state`, this also replaces what `spawn` starts from.
            generator.__setstate__(type(generator)(_seed(label, generator.state)).__getstate__())


def _seed(label: object, state: Any) -> int:
    return int.from_bytes(digests.of_bytes(ascii(label).encode() + pickle.dumps(state)), "big")
