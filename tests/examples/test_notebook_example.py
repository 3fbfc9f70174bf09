import nbformat
import pyarrow.compute as pc
import pyarrow.parquet as pq
from jupyter_client.manager import AsyncKernelManager
from launching import EXAMPLES
from nbclient import NotebookClient


def test_the_notebook_runs(job, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(job.folder / "ipython"))
    notebook = nbformat.read(EXAMPLES / "notebook/earthquakes.ipynb", as_version=4)
    manager = AsyncKernelManager(transport="ipc", connection_file=str(job.folder / "kernel.json"))
    NotebookClient(notebook, manager, timeout=120).execute(cwd=str(job.folder), cleanup_kc=True)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout").splitlines()

    events = pq.read_table(job.folder / "catalogue")
    quakes = events.filter((pc.field("kind") == "earthquake") & pc.field("depth").is_valid())
    faults = [[-124.3, 40.4], [-122.5, 38.0], [-118.8, 37.6], [-116.5, 33.5]]
    assert printed == [f"{len(quakes)} of {len(events)}", "b = 1.0", str(faults)]
    assert len(job.lines("strongest.csv")) - 1 == len(quakes.filter(pc.field("magnitude") >= 4))
    shown = [output.get("data", {}) for output in outputs]
    assert sum("image/png" in it for it in shown) == sum("magnitude" in it.get("text/html", "") for it in shown) == 2
