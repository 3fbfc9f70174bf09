import json
import sqlite3
import textwrap
from contextlib import closing

import pytest
from launching import Job

from hws.testing.running import run_topology
from hws.topology.launch import Launch

PRELUDE = """\
import os, signal, subprocess, sys, time
from pathlib import Path
from hws.workflow import Program, RFunction, Workflow, current
"""


class Flow(Job):
    """Runs workflow.py by the real command line, into the run directory "run"."""

    def define(self, body, options=""):
        self.write("workflow.py", f'{PRELUDE}workflow = Workflow("test", {options})\n{textwrap.dedent(body)}')

    def go(self, *words, **options):
        return self.run("workflow.py", "--run-dir", "run", *words, **options)

    def resume(self, **options):
        """Returns how often each activity's program was called."""
        self.go("--checkpoint", "store", **options)
        return {name: figures["activations"] for name, figures in self.summary()["activities"].items()}

    def summary(self):
        return json.loads((self.folder / "run" / "workflow.json").read_text())

    def rows(self, name="out.jsonl"):
        return list(map(json.loads, self.lines(name)))

    def sql(self, query):
        with closing(sqlite3.connect(self.folder / "run" / "provenance.sqlite")) as connection:
            return connection.execute(query).fetchall()


@pytest.fixture
def flow(tmp_path):
    return Flow(tmp_path)


@pytest.fixture
def compute(tmp_path, monkeypatch):
    """Runs the workflow of some relations on simulated ranks, and returns the rows of each."""
    monkeypatch.chdir(tmp_path)

    def compute(*relations, ranks=1, seed=0):
        workflow = relations[0].workflow
        saves = list(workflow.saves)
        for number, relation in enumerate(relations):
            relation.save(f"result-{number}.jsonl")
        launch = Launch("workflow.py", ranks=ranks)
        compute.plan = workflow.plan(launch)
        topology = workflow.compile(launch, compute.plan)
        del topology.document["workflow"]  # Only a .py file may have it.
        run_topology(topology, ranks=ranks, seed=seed)
        workflow.saves = saves
        results = [Flow(tmp_path).rows(f"result-{number}.jsonl") for number in range(len(relations))]
        return results if len(results) > 1 else results[0]

    return compute
