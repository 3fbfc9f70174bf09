"""Endless CSV goes by the rules for files, whether its lines come all at once or one by one."""

import datetime
import os
from pathlib import Path

import pytest

from hws import InputError, TopologyError

ROWS = [{"id": 1, "name": "Ana", "score": 1.5}, {"id": 2, "name": "Bo, Jr", "score": -20.25}]
CLEAN = 'id,name,score\n1,Ana,1.5\n2,"Bo, Jr",-20.25\n'
SEMICOLONS = "id;name;score\n1;Ana;1,5\n2;Bo, Jr;-20,25\n"


def append(text):
    with open("feed.csv", "ab") as file:
        file.write(text.encode())


@pytest.fixture(params=["at once", "line by line"])
def read(request, source):
    def read(*texts, **options):
        """Each text is a file, and the next takes its place by rotation. No row may wait for a stop."""
        reader, rows = source("follow", path="feed.csv", **options), []
        for number, text in enumerate(texts):
            if number:
                os.rename("feed.csv", f"feed.csv.{100 - number}")
            for part in [text] if request.param == "at once" else text.splitlines(keepends=True):
                append(part)
                rows += reader.take()
                resume = reader.checkpoint()
                reader.reader.finish()
                reader = resume()
        assert reader.stop() == []
        return rows

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n\n   \n,,\n"),
        CLEAN.replace("\n", ",\n"),
        "Report,,\n,,\n" + CLEAN,
        "Report\n" + CLEAN,
        "Report\n" + SEMICOLONS,
        "Report, final\n\n" + SEMICOLONS,
        "Made,2024\n\n" + CLEAN,
        "Who,,\n" + CLEAN,
        "# made, by hand, today\n# more\n" + CLEAN,
        "# a remark\n" * 70 + SEMICOLONS,
        "# " + CLEAN,
        "sep=|\nid|name|score\n1|Ana|1.5\n2|Bo, Jr|-20.25\n",
        "id\tname\tscore\n1\tAna\t1.5\n2\tBo, Jr\t-20.25\n",
        'id, name, score\n1, Ana, 1.5\n2, "Bo, Jr", -20.25\n',
        CLEAN.replace("1.5\n", "1.5\nid,name,score\n"),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(read, text):
    assert read(text) == ROWS


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("a,b\n1,2\n", {"a": 1, "b": 2}),
        ("a,b,\nx,y,\n", {"a": "x", "b": "y"}),
        ("a\nx\n", {"a": "x"}),
        (",a\nr1,x\n", {"column0": "r1", "a": "x"}),
        ("Report\n\na;b\nx;y\n", {"a": "x", "b": "y"}),
        ('a;b\n"x\ny";5" disk\n', {"a": "x\ny", "b": '5" disk'}),
        ("0.5,1\n", {"column0": 0.5, "column1": 1}),
    ],
)
def test_the_first_row_does_not_wait_for_a_second(read, text, row):
    assert read(text) == [row]


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["007", "12"], {}, ["007", "12"]),
        (["ZA", "NA", ""], {}, ["ZA", "NA", ""]),
        (["", "n/a", "3", "3,5"], {}, [None, None, 3, 3.5]),
        (["TRUE", "false"], {}, [True, False]),
        (["31.01.2024", "01.02.2024"], {}, [datetime.date(2024, 1, 31), datetime.date(2024, 2, 1)]),
        (["01/01/2024", "01/13/2024"], {}, [datetime.date(2024, 1, 1), datetime.date(2024, 1, 13)]),
        (["01/02/2024"], {"dates": "%m/%d/%Y"}, [datetime.date(2024, 1, 2)]),
        (["1.234,5", "-999"], {"decimal": ",", "thousands": ".", "missing": ["-999"]}, [1234.5, None]),
        (["007", "1,5"], {"types": {"V": "float"}}, [7, 1.5]),
        (["'=1+1", "'x"], {}, ["=1+1", "'x"]),
        (['"x'], {"quote": "", "delimiter": ";"}, ['"x']),
    ],
)
def test_values_mean_what_they_do_in_a_file(read, cells, options, values):
    assert [row["v"] for row in read("v;n\n" + "".join(f"{cell};1\n" for cell in cells), **options)] == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\nm,kg\n1,2\n", "line 2: .*units"),
        ("time,level\nUTC,m\n2024-01-31,2\n", "line 2: .*units"),
        ("a,b\nm,kg\nmean,most\n1,2\n3,4\n", "line 2: .*units"),
        ("Place,,Values\n" + CLEAN, "line 2: .*second header"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "line 4: .*totals"),
        ("a;b\n1;0,5\n2;2\n\nSum:;2,5\n", "line 5: .*totals"),
        ("1,Ana\n2,Bia\n", "header = true or header = false"),
        ("a,a\n1,2\n", 'more than one column is named "a"'),
        ("a,b\n1,2,3\n4,5,6\n", "line 2: the row has 3 values"),
        ("a,b\nx,01/01/2024\ny,01/02/2024\n", "line 3: .*day or the month"),
        ('a,b\nx,"1,234.5"\n', "line 2: .*`thousands`"),
        ("a,b\nx,1.5\ny,#DIV/0!\n", "line 3: .*`missing`"),
    ],
)
def test_what_is_not_data_or_is_ambiguous_is_refused_with_its_place(read, text, message):
    with pytest.raises(InputError, match=f"feed.csv.*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        ("zip,n\n12345,1\n", "01234,2\n", "line 3: '01234' does not fit column \"zip\""),
        ("Report\nMarch\n", "a;b\n", "line 3: .*began with one column"),
        ("a,b,\n1,2,\n", "3,4,5\n", "line 3: '5' is in a column with no name"),
    ],
)
def test_a_later_row_that_belies_the_first_is_refused(source, first, later, message):
    reader = source("follow", path="feed.csv")
    append(first)
    assert len(reader.take()) == 1
    append(later)
    with pytest.raises(InputError, match=message):
        reader.take()


def test_units_totals_and_misfits_can_be_skipped(source, caplog):
    append("who,n,m\n,kg,m\nx,1,1\ny,2,1\nTotal,3,2\ntotal,9,9\nz,#N/A!,1\nz,1,1\nSum,10,10\nGrand total,13,13\n")
    rows = source("follow", path="feed.csv", errors="skip").take()
    assert [tuple(row.values()) for row in rows] == [("x", 1, 1), ("y", 2, 1), ("total", 9, 9), ("z", 1, 1)]
    assert [message.split(", ")[1].split(":")[0] for message in caplog.messages] == [
        f"line {number}" for number in (2, 5, 7, 9, 10)
    ]


def test_skip_and_header_pass_over_units_in_every_file(read):
    rows = read("a,b\nm,kg\n1,2\n", "a,b\nm,kg\n3,4\n", "5,6\n", skip=2, header=["x", "y"])
    assert rows == [{"x": 1, "y": 2}, {"x": 3, "y": 4}, {"x": 5, "y": 6}]


@pytest.mark.parametrize(
    "second", ["April,,\n,,\n" + CLEAN, SEMICOLONS.replace("id;name", "ID;Name"), CLEAN.partition("\n")[2]]
)
def test_the_file_after_a_rotation_may_have_a_top_of_its_own_or_none(read, second):
    assert read("March,,\n,,\n" + CLEAN, second) == 2 * ROWS


def test_lines_that_never_became_a_table_are_reported(source, caplog):
    append("a,b\n1,2,3\n")
    assert source("follow", path="feed.csv").stop() == []
    assert "2 lines came, and none was a row" in caplog.text


def test_lines_that_end_at_cr_are_refused_for_that(source):
    Path("feed.csv").write_bytes(b"a,b\r1,2\r3,4\n")
    with pytest.raises(InputError, match="end at CR alone"):
        source("follow", path="feed.csv").take()


def test_a_plain_reader_that_follows_keeps_its_options(source):
    append("31-01-24\n")
    reader = source("csv", path="feed.csv", follow=True, header=False, dates="%d-%m-%y")
    assert reader.take() == [{"column0": datetime.date(2024, 1, 31)}]
    with pytest.raises(TopologyError, match="`skip` must be"):
        source("stdin", format="csv", skip=-1)
