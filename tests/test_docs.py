import ast
import re

import duckdb
import pytest
from launching import ROOT, wait
from snippets import run_page

from hws.scheduler.plan.limits import Limits


@pytest.mark.parametrize("page", ["topology", "filters", "streams", "testing", "checkpoints", "changes", "memory"])
def test_the_snippets_run(job, page):
    assert run_page(job, f"docs/reference/{page}.md") >= 2


#: The guide to Slurm runs among the cluster's tests.
GUIDES = [f"guides/{it.name}" for it in sorted(ROOT.glob("docs/guides/*.md")) if it.name != "slurm.md"]


@pytest.mark.parametrize("page", ["tutorial.md", *GUIDES])
def test_the_tutorial_and_the_guides_run(job, page):
    assert run_page(job, f"docs/{page}") >= 1


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for file, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", page.read_text("utf-8"))):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page, anchor)


def test_the_limits_are_as_documented():
    documented = dict(
        re.findall(r"^\| `(\w+)` \| ([\d.]+) \|", (ROOT / "docs/reference/architecture.md").read_text(), re.MULTILINE)
    )
    assert documented == {name: str(value) for name, value in vars(Limits()).items()}


def test_the_readmes_jobs_run(job):
    job.write("hits.py", "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)))
    assert wait(job.start_words(["python", ROOT / "examples/make_hits.py"])).returncode == 0
    done = wait(job.start_words(["python", "hits.py"]))
    assert done.returncode == 0, done.stderr
    hits = duckdb.read_parquet(f"{job.folder}/hits/*").filter("energy > 50")
    found = [(row["channel"], row["n"]) for row in ast.literal_eval(done.stdout)]
    assert found == hits.aggregate("channel, count(*) as n").order("n desc").limit(10).fetchall()
    assert sorted(map(int, job.lines("channels.txt"))) == list(range(16))
