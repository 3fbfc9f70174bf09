"""A mistake in a flow is reported at the line that has it."""

import inspect
from pathlib import Path

import pytest

import hws

pytestmark = pytest.mark.usefixtures("simulated")


class Needy(hws.Filter):
    def __init__(self, size):
        self.size = size

    def process(self, port, record):
        self.send(record)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda sales: sales.where(lambda row: True), "for a function, write filter()"),
        (lambda sales: sales.filter("sold > 0"), "for SQL, write where('sold > 0')"),
        (lambda sales: sales.map(3), "takes a function, not 3"),
        (lambda sales: sales.map(Needy), "write through(Needy)"),
        (lambda sales: sales.map(lambda row: row, instance=2), "unexpected keyword argument 'instance'"),
        (lambda sales: sales.map(lambda row, key="shop": row[key], key="sold"), "a parameter of the function too"),
        (lambda sales: sales.map(len, instances="most"), 'a share such as "25%"'),
        (lambda sales: sales.through(lambda row: row), "for a function, write map()"),
        (lambda sales: sales.through(Needy), 'Needy needs "size"'),
        (lambda sales: sales.through(Needy, size=2), "go in params="),
        (lambda sales: sales.through("hws.filters:Topk"), 'did you mean "TopK"'),
        (lambda sales: sales.sort("sold", decending=True), 'did you mean "descending"'),
        (lambda sales: sales.group_by("shop"), "needs aggregates"),
        (lambda sales: sales.group_by(len, n="count(*)"), "map() can compute one"),
        (lambda sales: sales.join("shops.csv", on="shop"), "is no flow"),
        (lambda sales: sales.join(hws.Topology().items([]), on="shop"), "another topology"),
        (lambda sales: sales.join(sales, on="shop", how="sideways"), "sideways"),
        (lambda sales: sales.where("sold >"), "syntax error"),
        (lambda sales: sales.where("sould > 0"), '"sold"'),
        (lambda sales: sales.group_by("shop", total="sum(prize)"), "prize"),
        (lambda sales: sales.join(sales, on="shopp"), "shopp"),
        (lambda sales: sales.flat_map(dict), "for one result, use map()"),
        (lambda sales: sales.map_batches(len), "not a batch"),
        (lambda sales: sales.map(int), "TypeError"),
        (lambda sales: list(sales), "call collect()"),
        (lambda sales: hws.Topology().read("sails.csv").map(len), "sails.csv"),
        (lambda sales: hws.Topology().read("sales.csv", delimeter=";").map(len), 'did you mean "delimiter"'),
        (lambda sales: hws.Topology().items("sales.csv"), "for a file, write read()"),
    ],
)
def test_the_line_and_the_cause_are_named(make, message):
    Path("sales.csv").write_text("shop,sold,price\nEly,2,1.5\n")
    with pytest.raises((hws.TopologyError, hws.JobError)) as caught:
        make(hws.Topology().read("sales.csv")).collect(ranks=1)
    assert f"{Path(__file__).name}:{make.__code__.co_firstlineno}" in str(caught.value)
    assert message in str(caught.value)


def test_in_a_chain_of_several_lines_it_is_the_steps_own():
    first = inspect.currentframe().f_lineno
    flow = (
        hws.Topology().items([{"a": 1}])
        .map(dict)
        .where("b > 0")
        .sort("a")
    )  # fmt: skip
    with pytest.raises((hws.TopologyError, hws.JobError), match=rf"{Path(__file__).name}:{first + 4}\b"):
        flow.collect()


def test_a_topology_whose_flows_lead_nowhere_is_refused():
    job = hws.Topology()
    job.read("sales.csv").where("sold > 0")
    with pytest.raises(hws.TopologyError, match="nothing to run; end a flow with write"):
        hws.run(job, ranks=1)


def test_a_wrong_option_of_a_filter_with_a_key_is_the_only_fault():
    rows = hws.Topology().items([{"a": 1}])
    with pytest.raises(hws.TopologyError) as caught:
        rows.join(rows, on="a", how="sideways").collect()
    assert len(caught.value.args) == 1


def test_a_tuple_of_paths_and_a_quoted_alias_are_no_mistakes():
    Path("a.csv").write_text("n\n1\n")
    rows = hws.Topology().read((Path("a.csv"),)).select('n as "my n"', twice="2 * n")
    assert rows.collect().to_pylist() == [{"my n": 1, "twice": 2}]
