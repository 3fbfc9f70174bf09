import pytest
from snippets import run_page


@pytest.mark.parametrize("page", ["workflows", "provenance"])
def test_the_snippets_run(job, page):
    assert run_page(job, f"docs/reference/{page}.md") >= 7
