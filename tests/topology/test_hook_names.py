"""An attribute of the user's that is named like a hook does no harm, or is refused by its name."""

import pytest

import hws
from hws.filter import HOOKS
from hws.testing import run_filter, run_topology

FLAGS = [name for name in dir(hws.Filter) if name[0] != "_" and isinstance(getattr(hws.Filter, name), bool)]
NAMES = [*HOOKS, *FLAGS, "inputs", "outputs", "carries", "needs", "transient"]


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


@pytest.mark.parametrize("name", ["Planning", *(name for name in vars(hws.Planning) if not name.startswith("_"))])
def test_the_names_of_planning_are_free(name):
    assert check(name, {name: 3}) == [4, 8]
    assert check(name, {name: property(lambda self: 3)}) == [4, 8]
    assert check(name, {name: lambda self: [1, 2]}) == [4, 8]
    assert check(name, {"__init__": lambda self: setattr(self, name, 3)}) == [4, 8]


def refuse(self, schemas):
    raise hws.InputError(f"got {schemas['in'].names}")


@pytest.mark.parametrize(
    "members", [{"output_schema": refuse}, {"Planning": type("Planning", (hws.Planning,), {"output_schema": refuse})}]
)
def test_planning_is_asked_in_its_short_and_its_long_form(members, tmp_path):
    (tmp_path / "in.csv").write_text("a,b\n1,2\n")
    job = hws.Topology()
    job.read(tmp_path / "in.csv").through(type("Own", (Halve,), members)).write(tmp_path / "out.csv")
    with pytest.raises(hws.TopologyError, match=r"got \['a', 'b'\]"):
        run_topology(job)


def test_a_number_named_transient_is_refused_when_the_state_is_saved():
    burning_in = Halve()
    burning_in.transient = 100
    with pytest.raises(hws.InputError, match='Halve has an attribute "transient"'):
        burning_in.save_state()
