from snippets import run_page


def test_the_snippets_run(job):
    assert run_page(job, "docs/reference/science.md") == 3
