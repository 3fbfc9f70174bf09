"""A notebook's cells, through a real Jupyter kernel."""

import os
import textwrap

import pytest
from jupyter_client.manager import KernelManager
from launching import ENVIRONMENT


class Notebook:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, text, on_output=lambda output: None):
        """The cell's outputs, each with its kind under "type"."""
        outputs = []

        def take(message):
            outputs.append({"type": message["msg_type"], **message["content"]})
            on_output(outputs[-1])

        self.client.execute_interactive(textwrap.dedent(text), timeout=120, output_hook=take, stop_on_error=False)
        return outputs

    def printed(self, text):
        outputs = self.run(text)
        assert not errors(outputs), "\n".join(errors(outputs)[0]["traceback"])
        return "".join(output["text"] for output in outputs if output.get("name") == "stdout")


def errors(outputs):
    return [output for output in outputs if output["type"] == "error"]


@pytest.fixture
def notebook(job, script):
    manager = KernelManager(transport="ipc", connection_file=str(job.folder / "kernel.json"))
    manager.start_kernel(cwd=job.folder, env={**os.environ, **ENVIRONMENT, "IPYTHONDIR": str(job.folder / "ipython")})
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=60)
        opened = Notebook(manager, client)
        opened.printed(script.prelude)
        yield opened
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_session(notebook):
    notebook.printed("def step(x):\n    print('seen', x)\n    return x + 1")
    assert notebook.printed("print(through(step, [1], ranks=2))") == "seen 1\n[2]\n"

    notebook.printed("def step(x):\n    return 6 // x")
    assert notebook.printed("print(through(step, [2], ranks=1))") == "[3]\n"
    (error,) = errors(notebook.run("through(step, [2, 0], ranks=2)"))
    assert error["ename"] == "JobError" and "return 6 // x" in error["evalue"]

    def interrupt_at_progress(output):
        if "<progress" in output.get("data", {}).get("text/html", "") and output["type"] == "display_data":
            notebook.manager.interrupt_kernel()

    slow = "hws.run(topology_of([0.05] * 5000, Call, function=time.sleep), ranks=2)"
    (error,) = errors(notebook.run(slow, interrupt_at_progress))
    assert error["ename"] == "KeyboardInterrupt"
    assert notebook.printed("import psutil; print(psutil.Process().children())") == "[]\n"

    workflow = """
        from hws.workflow import Workflow
        workflow = Workflow("squares")
        workflow.sweep("xs", x=[3]).map(lambda row: {"y": row["x"] ** 2}, name="square").save("out.csv")
        hws.run(workflow, ranks=2)
        print(open("out.csv").read().split())
    """
    assert notebook.printed(workflow) == "['y', '9']\n"
    for cell, name in (("workflow", "square"), ("topology_of([], Call, function=step)", "items")):
        (shown,) = (output for output in notebook.run(cell) if output["type"] == "execute_result")
        assert name in shown["data"]["image/svg+xml"]


def test_a_pool_outlives_an_interrupt_and_a_cell_may_run_again(notebook):
    cell = "pool = hws.pool(ranks=2)\nkept = hws.Topology().items(range(4)).map(lambda n: os.urandom(4)).cache()"
    notebook.printed(cell)
    notebook.printed(cell + "\nfirst = kept.collect()")
    assert notebook.printed("import psutil; print(len(psutil.Process().children()), len(pool.caches))") == "1 1\n"

    def interrupt_once_begun(output):
        if "begun" in output.get("text", ""):
            notebook.manager.interrupt_kernel()

    slow = "kept.map(lambda it: print('begun' * (it == first[0])) or time.sleep(600)).collect()"
    notebook.printed("from hws.launching import started_ranks; started_ranks.LEAVING_SECONDS = 100")
    (error,) = errors(notebook.run(slow, interrupt_once_begun))
    assert error["ename"] == "KeyboardInterrupt"
    assert notebook.printed("print(kept.collect() == first); pool.close()") == "True\n"
