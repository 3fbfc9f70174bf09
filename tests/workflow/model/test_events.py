import pytest

import hws
from hws.workflow import Workflow


def test_a_handler_gets_the_events_of_its_domain(compute):
    class Listener:
        def __init__(self):
            self.heard = []

        def on_plan(self, plan):
            self.heard.append(plan["fragments"][0]["activities"])

        def on_start(self, activation):
            self.heard.append(("start", activation.row))

        def on_finish(self, activation):
            self.heard.append((activation.activity, activation.outputs))

        def on_store(self, stored):
            self.heard.append((stored.relation, stored.row))

    workflow, listeners = (
        Workflow("test"),
        {domain: Listener() for domain in ("execution", "provenance", "optimisation")},
    )
    for domain, listener in listeners.items():
        workflow.subscribe(listener, domain)
    compute(workflow.sweep("s", n=[1]).map(lambda row: {"n": 2}, name="two"))
    assert [listener.heard for listener in listeners.values()] == [
        [("start", {"n": 1}), ("two", [{"n": 2}])],
        [("s", {"n": 1}), ("two", {"n": 2})],
        [["two"]],
    ]


def test_a_handler_that_always_retries_does_not_hang(compute):
    workflow = Workflow("test")
    workflow.on("finish")(lambda activation: activation.retry())
    with pytest.raises(hws.JobError, match="1000 retries of one tuple"):
        compute(workflow.sweep("s", n=[1]).map(dict))


def test_retry_skip_and_set_take_effect_and_are_recorded(flow):
    body = """
        @workflow.on("start")
        def pass_over(activation):
            if activation.row["n"] == 3:
                activation.skip()

        @workflow.on("error")
        def mend(activation):
            if activation.row["n"] == 1:
                activation.set("divisor", 2)
                activation.retry()
            else:
                activation.skip()

        def divide(row):
            return {"n": row["n"], "result": 8 // row["n"] // workflow.params["divisor"]}
        workflow.sweep("s", n=range(5)).map(divide).save("out.jsonl")
    """
    flow.define(body, "params={'divisor': 0}")
    flow.go()
    assert flow.rows() == [{"n": 1, "result": 4}, {"n": 2, "result": 2}, {"n": 4, "result": 1}]
    decisions = [("0", "skip", ""), ("1", "set", "divisor = 2"), ("1", "retry", ""), ("3", "skip", "")]
    assert flow.sql("select place, decision, detail from decisions") == decisions
    assert flow.summary()["activities"]["divide"]["failed"] == 1


def test_a_changed_param_reaches_every_rank(flow):
    body = """
        @workflow.on("finish")
        def change(activation):
            if activation.activity == "first" and activation.row["n"] == 0:
                activation.set("word", "new")
                time.sleep(0.02)

        echo = Program(["sh", "-c", "printf 'word,rank\\\\n%s,%s' {word} $PPID > output.csv"])
        workflow.sweep("s", n=range(8)).map(dict, name="first").map(echo).save("out.jsonl")
    """
    flow.define(body, "params={'word': 'old'}, strategy='first-activity-first', dispatch='static'")
    flow.go(ranks=2)
    assert {row["word"] for row in flow.rows()} == {"new"}
    assert len({row["rank"] for row in flow.rows()}) == 2


def test_stop_ends_the_run_with_no_output(flow):
    flow.define("""
        workflow.on("finish")(lambda activation: activation.row["n"] == 2 and activation.stop("that is enough"))
        workflow.sweep("s", n=range(5)).map(dict).save("out.jsonl")
    """)
    assert "a handler stopped the run: that is enough" in flow.go(status=1).stderr
    assert not (flow.folder / "out.jsonl").exists()
    assert flow.sql("select decision, detail from decisions") == [("stop", "that is enough")]
    assert flow.sql("select count(*) from activations") == [(3,)]


def test_a_handler_s_own_error_is_recorded_as_a_failure(flow):
    flow.define("""
        workflow.on("finish")(lambda activation: 1 / 0)
        workflow.sweep("s", n=[1]).map(dict)
    """)
    said = flow.go(status=1).stderr
    assert "workflow.py:6: ZeroDivisionError" in said and "in hand" not in said
    assert flow.sql("select status from run") == [("failed",)]
