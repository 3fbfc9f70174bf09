"""An attribute of the user's that is named like a hook does no harm, or is refused by its name."""

import pytest

import hws
from hws.filter import HOOKS, PLANNING_HOOKS
from hws.testing import run_filter

FLAGS = [name for name in dir(hws.Filter) if isinstance(getattr(hws.Filter, name), bool)]
NAMES = [*HOOKS, *PLANNING_HOOKS, *FLAGS, "inputs", "outputs", "carries", "needs", "transient"]


class Halve(hws.Filter):
    def process(self, port, number):
        self.send(number / 2)


def check(name, members):
    try:
        outcome = run_filter(type("Own", (Halve,), members), [8, 16])
    except hws.TopologyError as error:
        outcome = str(error)
    assert outcome == [4, 8] or f'Own has an attribute "{name}"' in outcome
    return outcome


@pytest.mark.parametrize("name", NAMES)
def test_a_number_in_the_class_or_in_the_instance(name):
    check(name, {name: 2.5})
    check(name, {"__init__": lambda self: setattr(self, name, 2.5)})


@pytest.mark.parametrize("name", PLANNING_HOOKS)
def test_a_property_or_a_method_of_another_meaning(name):
    assert "another name" in check(name, {name: property(lambda self: 3)})
    assert "another name" in check(name, {name: lambda self: [1, 2]})
    assert check(name, {"__init__": lambda self: setattr(self, name, 3)}) == [4, 8]


def test_a_number_named_transient_is_refused_when_the_state_is_saved():
    burning_in = Halve()
    burning_in.transient = 100
    with pytest.raises(hws.InputError, match='Halve has an attribute "transient"'):
        burning_in.save_state()
