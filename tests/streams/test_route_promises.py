"""What routes declare, and what their subclasses inherit of it."""

import numpy as np
import pytest

from hws.streams import keyed, routes

PROMISES = ("keyed", "broadcast", "arbitrary", "local", "scheduled", "paired", "keyed_only_if_several", "verifies_key")
BUILT_IN = {
    routes.RoundRobin: {"arbitrary"},
    routes.Local: {"arbitrary", "local"},
    routes.Paired: {"arbitrary", "paired"},
    routes.Demand: {"arbitrary", "scheduled"},
    routes.Broadcast: {"broadcast"},
    routes.Labeled: {"keyed"},
    keyed.LabeledIfSeveral: {"keyed", "keyed_only_if_several"},
    keyed.VerifiedLabeled: {"keyed", "verifies_key"},
}


def promises(route):
    return {name for name in PROMISES if getattr(route, name)}


class ByParity:
    def pick(self, record):
        return record % 2


@pytest.mark.parametrize("parent", BUILT_IN)
def test_a_subclass_that_chooses_as_its_parent_keeps_the_promises(parent):
    class Counting(parent):
        def start(self):
            self.count = 0

    assert promises(parent) == promises(Counting) == BUILT_IN[parent]
    assert Counting.split is parent.split


@pytest.mark.parametrize("parent", BUILT_IN)
@pytest.mark.parametrize("mixed_in", [False, True])
def test_a_new_pick_promises_nothing_and_is_obeyed(parent, mixed_in):
    cls = type("Own", (ByParity, parent), {}) if mixed_in else type("Own", (parent,), {"pick": ByParity.pick})
    assert promises(cls) == promises(type("Child", (cls,), {})) == set()
    route = object.__new__(cls)
    route.consumers = 3
    assert dict(route.split([1, 2, 3, 4])) == {1: [1, 3], 0: [2, 4]}
    assert {to: rows.tolist() for to, rows in route.split_batch(np.arange(1, 5))} == {1: [1, 3], 0: [2, 4]}


def test_a_subclass_may_promise_again():
    class First(routes.Local):
        arbitrary = True

        def pick(self, record):
            return 0

    assert promises(First) == {"arbitrary"}


def test_a_new_pick_is_obeyed_though_the_promise_is_made_again():
    class Own(ByParity, routes.RoundRobin):
        arbitrary = True

    route = Own()
    route.consumers = 3
    assert dict(route.split([1, 2, 3, 4])) == {1: [1, 3], 0: [2, 4]}
