"""Gives a fork random numbers of its own. It would otherwise draw the same as every other fork of the rank."""

from __future__ import annotations

import gc

from hws.support import generators


def reseed_for_fork(label: object) -> None:
    """Seeds each generator of `random` and NumPy, in place, from its state and a label that no other fork has.

    So one that the user seeded still gives the same numbers in each run.
    """
    gc.unfreeze()  # Or `get_objects` would leave some out.
    kinds = generators.kinds()
    for generator in filter(generators.has_state, [it for it in gc.get_objects() if issubclass(type(it), kinds)]):
        generators.branch(generator, label)
