"""A user's reader that builds on the standard ones."""

from pathlib import Path

import hws
import hws.io


def test_a_reader_inside_another_reads_its_share_and_resumes(files):
    Path("a.csv").write_text("x\n10\n11\n")
    Path("b.csv").write_text("x\n12\n13\n")
    outer = hws.Deliverer()
    outer.instance, outer.instances = 1, 2

    def inner():
        reader = hws.io.reader_class(hws.io.format_of("*.csv"))("*.csv", index="row")
        reader.share_like(outer)
        reader.planned = reader.plan()
        return reader

    first, second = inner(), inner()
    assert isinstance(first, hws.io.FileReader) and first.position == hws.io.Position()
    assert files.rows_of(first.generate()) == [{"x": 12, "row": 2}, {"x": 13, "row": 3}]
    assert first.place_of_row(3) == "b.csv: row 1 (counting from 0)"
    second.position = first.position
    assert not list(second.generate())


def test_a_path_is_named_without_its_secrets():
    assert hws.io.path_name(["a.csv", "http://127.0.0.1/b.csv?token=hidden"]) == "a.csv, http://127.0.0.1/b.csv"
