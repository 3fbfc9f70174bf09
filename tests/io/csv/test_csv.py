import csv
import datetime
import gzip
import io
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from hws import InputError
from hws.io.csv import rows as csv_rows

ROWS = [{"id": 1, "name": "Ana", "score": 1.5}, {"id": 2, "name": "Bo, Jr", "score": -20.25}]
CLEAN = 'id,name,score\n1,Ana,1.5\n2,"Bo, Jr",-20.25\n'


def save(text, name="a.csv"):
    Path(name).write_bytes(text.encode())
    return name


def column(files, *values, **options):
    lines = "".join(f'"{value}",x\n' for value in values)
    return [row["v"] for row in files.read(save(f"v,other\n{lines}"), **options)]


@pytest.mark.parametrize("seed", range(40))
def test_every_row_is_read_once_whatever_its_quotes_hold(files, seed):
    chance = random.Random(seed)
    pieces = ["a", "é", " ", ",", ";", "\t", '"', "\n", "\r\n", "\n1,b\n", "\n,,\n", "\n\n"]
    rows = [{"id": n, "text": "t" + "".join(chance.choices(pieces, k=chance.randrange(6)))} for n in range(40)]
    delimiter, ending = chance.choice(",;\t"), chance.choice(["\n", "\r\n", "\r"])
    text = f"id{delimiter}text{ending}"
    for row in rows:
        is_bare = not set(row["text"]) & set(f"{delimiter}\r\n") and chance.random() < 0.7
        cell = row["text"] if is_bare else '"' + row["text"].replace('"', '""') + '"'
        text += f"{row['id']}{delimiter}{cell}{ending * chance.choice([1, 1, 2])}"
    limits = {"item_bytes": chance.choice([1, 30, 1000])}
    found = files.read(save(text), chance.choice([1, 3, 64]), index="n", limits=limits)
    assert found == [{**row, "n": row["id"]} for row in rows]


@pytest.mark.parametrize("options", [{}, {"quote": ""}, {"encoding": "utf-8-sig"}])
def test_instances_get_even_shares(files, options):
    save("\ufeffa,b\n" + "10,20\n" * 4000)
    shares = [len(files.rows_of(reader.generate())) for reader in files.readers("a.csv", 4, **options)]
    assert sum(shares) == 4000 and min(shares) > 850


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\n\n   \n,,\n"),
        CLEAN.replace("\n", ",\n"),
        "Report,,\n,,\n" + CLEAN,
        "Report\n" + CLEAN,
        "Made,2024\n\n" + CLEAN,
        "# made, by hand, today\n# more\n" + CLEAN,
        "# " + CLEAN,
        "# a remark\n" * 70 + CLEAN.replace(",", ";").replace("; ", ", "),
        "Who,,\n" + CLEAN,
        "sep=|\nid|name|score\n1|Ana|1.5\n2|Bo, Jr|-20.25\n",
        "id;name;score\n1;Ana;1,5\n2;Bo, Jr;-20,25\n",
        "Report, final\n\nid;name;score\n1;Ana;1.5\n2;Bo, Jr;-20.25\n",
        "id\tname\tscore\n1\tAna\t1.5\n2\tBo, Jr\t-20.25\n",
        'id, name, score\n1, Ana, 1.5\n2, "Bo, Jr", -20.25\n',
        '"id ","name","score"\n" 1 ","Ana","+15e-1"\n"2","Bo, Jr","-20.25"\n',
        'score,name,id\n1.5,Ana,1\n-20.25,"Bo, Jr",2\n',
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(files, text):
    assert files.read(save(text), 3) == ROWS


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["007", "12"], ["007", "12"]),
        (["0x1F", "1"], ["0x1F", "1"]),
        (["+15551234567"], ["+15551234567"]),
        (["+1", "-1", "0"], [1, -1, 0]),
        (["1", "2.0"], [1.0, 2.0]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
        (["123456789012345678901234"], ["123456789012345678901234"]),
        (["1e999"], ["1e999"]),
        (["1", "", "NA", "n/a"], [1, None, None, None]),
        (["NA", "ZA", ""], ["NA", "ZA", ""]),
        (["TRUE", "false"], [True, False]),
        (["true", "1"], ["true", "1"]),
        (["no", "yes"], ["no", "yes"]),
        (["1", "2", "X"], ["1", "2", "X"]),
        (["1.2.3"], ["1.2.3"]),
        (["2024-01-31"], [datetime.date(2024, 1, 31)]),
        (["31/01/2024", "01/02/2024"], [datetime.date(2024, 1, 31), datetime.date(2024, 2, 1)]),
        (["1/31/2024 10:30"], [datetime.datetime(2024, 1, 31, 10, 30)]),
        (["31/02/2024"], ["31/02/2024"]),
        (["2024-01-31T10:00:00+01:00"], [datetime.datetime(2024, 1, 31, 9, tzinfo=datetime.timezone.utc)]),
    ],
)
def test_a_column_gets_a_type_that_loses_nothing(files, values, expected):
    found = column(files, *values)
    assert found == expected and list(map(type, found)) == list(map(type, expected))


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["007"], {"types": {"V": "int"}}, [7]),
        (["1.50"], {"types": "string"}, ["1.50"]),
        (["0.1"], {"types": {"v": "float"}}, [0.1]),
        (["1.234,5"], {"decimal": ",", "thousands": "."}, [1234.5]),
        (["1,234"], {"thousands": ","}, [1234]),
        (["-999", "1"], {"missing": ["-999"]}, [None, 1]),
        (["01/02/2024"], {"dates": "%m/%d/%Y"}, [datetime.date(2024, 1, 2)]),
        (["31.01.2024"], {"types": {"v": "date"}}, [datetime.date(2024, 1, 31)]),
    ],
)
def test_options_settle_what_values_mean(files, values, options, expected):
    assert column(files, *values, **options) == expected


@pytest.mark.parametrize("late", ["1.5", "007", "abc", "N/A", "99999999999999999999"])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_a_late_misfit_is_located_and_never_changed(files, late, name):
    text = ("v,w\n" + '1,"two\nlines"\n\n' * 500 + f"{late},x\n2,y\n").encode()
    Path(name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    limits = {"sample_bytes": 100, "item_bytes": 999}
    with pytest.raises(InputError, match=f"{name}, line 1502: '{late}' does not fit column \"v\".*types"):
        files.read(name, 3, limits=limits)
    assert files.read(name, 3, types={"v": "string"}, limits=limits)[-2]["v"] == late


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "3,Cy\n4,Di,1\n", "line 4: the row has 2 values, but the table has 3"),
        (CLEAN + "3,Cy,1,2\n", "line 4: the row has 4 values"),
        (CLEAN.replace("\n", "\r") + "3,Cy\r", "line 4: the row has 2 values"),
        ("a,b\n1\n2\n3\n", "line 2: the row has 1 values"),
        ("a,b\nx\ny\n3\n", "line 2: the row has 1 values"),
        ("a,b\nx,y,z\nr,1,2\ns,3,4\n", "line 2: the row has 3 values"),
        ("a;b\n1;2\n3;4;5\n6;7\n", "line 3: the row has 3 values"),
        (CLEAN + '3,"Cy,1\n4,Di,1\n', "line 4: a quote is never closed"),
        (CLEAN + '3,"Cy,1\n4,"Di",1\n', "line 4: a quoted value goes on"),
        ('a,b\n1,"say \\"hi\\" now"\n', "line 2: a quoted value goes on"),
        ("a,a\n1,2\n", 'more than one column is named "a"'),
        ("0,1\n1,2\n", "header = true or header = false"),
        ("1,Ana\n2,Bia\n", "header = true or header = false"),
        ("Ana,1990,2020\nBia,1985,2019\n", "header = true or header = false"),
        ("NA,Ana,7\n2,Bia,8\n", "header = true or header = false"),
        ("2024-01-31,Ana\n2024-02-01,Bia\n", "header = true or header = false"),
        ("1,5;2,5\n3,5;4,5\n", "header = true or header = false"),
        ("a,b\nx,01/02/2024\n", "line 2: .*day or the month"),
        ('a,b\nx,1.5\ny,"1,234.5"\n', "line 3: .*`thousands`"),
        ("a;b\nx;1,234\n", "line 2: .*`decimal`"),
        ("a,b\nx,1.5\ny,#DIV/0!\n", "line 3: .*`missing`"),
        ("a,b\nm,kg\n1,2\n3,4\n", "line 2: .*units"),
        ("time,level\nUTC,m\n2024-01-31,2\n", "line 2: .*units"),
        ("a,b\nm,kg\nmean,most\n1,2\n3,4\n", "line 2: .*units"),
        ("town,level\n,m\nAlto,2\n", "line 2: .*units"),
        ("town,level\nname,[m]\nAlto,2\n", "line 2: .*units"),
        ("Who,,What\n" + CLEAN, "line 2: .*second header"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "line 4: .*totals"),
    ],
)
def test_what_is_broken_or_ambiguous_is_refused_with_its_place(files, text, message):
    with pytest.raises(InputError, match=f"a.csv.*{message}"):
        files.read(save(text), 2)


@pytest.mark.parametrize("name", ["1.csv", "1.csv.gz"])
@pytest.mark.parametrize("options", [{}, {"columns": ["n"]}])
def test_totals_are_found_beyond_the_sample_and_in_any_file(files, name, options):
    def read(last):
        text = ("who,n\n" + "x,2\n" * 500 + f"{last}\n,\n").encode()
        Path(name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
        paths = [name, save("who,n\ny,1\n", "2.csv")]
        return files.read(paths, 3, limits={"sample_bytes": 100, "item_bytes": 300}, **options)

    with pytest.raises(InputError, match=f"{name}, line 502: .*totals"):
        read("Total,1000")
    assert [row["n"] for row in read("Total,7")] == [2] * 500 + [7, 1]


def test_an_open_quote_does_not_pull_in_the_whole_file(files, monkeypatch):
    monkeypatch.setattr(csv_rows, "LONGEST_ROW", 100)
    with pytest.raises(InputError, match="line 102: a quote is never closed"):
        files.read(save("a,b\n" + "1,2\n" * 100 + '1,"2\n' + "1,2\n" * 1000), limits={"item_bytes": 50})


@pytest.mark.parametrize(
    "text",
    ["country,2023,2024\nPeru,5,6\n", "id,1,2\n7,5,6\n", "who,1,2\nAna,yes,no\n", "town,0-4,5-9\nAlto,5,6\n"],
)
def test_a_header_may_have_numbers_if_it_differs_from_the_rows(files, text):
    (row,) = files.read(save(text))
    assert list(row) == text.split()[0].split(",")


def test_headers_can_be_absent_or_replaced(files):
    assert files.read(save("0.5,1\n2,3\n")) == [{"column0": 0.5, "column1": 1}, {"column0": 2, "column1": 3}]
    assert files.read(save("0,1\n"), header=False) == [{"column0": 0, "column1": 1}]
    assert files.read(save("0,1\n2,3\n"), header=True) == [{"0": 2, "1": 3}]
    assert files.read(save("a,b\nm,kg\n1,2\n"), skip=2, header=["x", "y"]) == [{"x": 1, "y": 2}]
    assert files.read(save(",a\n0,x\n")) == [{"column0": 0, "a": "x"}]
    assert files.read(save("#CHROM\tPOS\nX\t1\n", "a.tsv")) == [{"#CHROM": "X", "POS": 1}]
    assert files.read(save("x\na|b\nc|d\n")) == [{"x": "a|b"}, {"x": "c|d"}]
    assert files.read(save('  x   y\n 1.5  "a  b" \n'), delimiter=" ") == [{"x": 1.5, "y": "a  b"}]


def test_many_files_make_one_table(files):
    save("id,v\n", "0.csv")
    save("\n\n", "00.csv")
    save("", "1.csv")
    save("V;ID\n0.5;-1\n", "2.csv")
    for number in range(1000):
        save(f"id,v\n{number},1\n", f"3-{number:04}.csv")
    items = files.items(".", 5)
    assert [row["id"] for row in files.rows_of(items)] == list(range(-1, 1000))
    assert {item.data.schema.field("v").type for item in items} == {pa.float64()}
    assert files.read("0.csv", 2) == files.read("00.csv") == []


def test_files_with_other_columns_need_a_choice(files):
    save("a,b\n1,2\n", "1.csv")
    save("a,b,c\n3,4,5\n", "2.csv")
    with pytest.raises(InputError, match=r'2.csv: .*"c".*`columns`'):
        files.read(".")
    assert files.read(".", columns=["B"]) == [{"B": 2}, {"B": 4}]
    with pytest.raises(InputError, match=r'1.csv: no column "c"'):
        files.read(".", columns=["c"])


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_named_encoding(files, encoding):
    Path("a.csv").write_text("né,b\nJosé,1\n", encoding)
    assert files.read("a.csv", 2, encoding=encoding) == [{"né": "José", "b": 1}]
    with pytest.raises(InputError, match='encoding = "utf-16"' if encoding == "utf-16" else "`encoding`"):
        files.read("a.csv")


@pytest.mark.parametrize(
    ("chunks", "options", "text"),
    [
        ([ROWS], {}, CLEAN),
        ([pa.RecordBatch.from_pylist(ROWS)], {}, CLEAN),
        ([[{"a": 1, "b": 2}], [{"b": np.float64(0.5)}]], {}, "a,b\n1,2\n,0.5\n"),
        ([[("x", 1)]], {}, "x,1\n"),
        ([np.array([[0.1, 2]], "f4")], {"columns": ["a", "b"]}, "a,b\n0.1,2.0\n"),
        ([np.array([(1, [2, 3])], [("a", "i4"), ("b", "i4", 2)])], {}, 'a,b\n1,"[2, 3]"\n'),
        ([[{"a": "=1+1", "b": -1}]], {}, "a,b\n'=1+1,-1\n"),
        ([[{"a": "=1+1", "b": -1}]], {"spreadsheet": False}, "a,b\n=1+1,-1\n"),
        ([[("@a()", Path("=b"))]], {}, "'@a(),'=b\n"),
        ([pa.RecordBatch.from_pylist(ROWS)[:0]], {}, "id,name,score\n"),
        ([], {"columns": ["a"]}, "a\n"),
    ],
)
def test_what_the_writer_makes_of_rows(files, chunks, options, text):
    assert Path(files.write("out.csv", *chunks, **options)).read_bytes() == text.encode()


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_awkward_text_survives_writing_and_reading(files, name, delimiter):
    rows = [{"a": text, "b": text} for text in ["x\ry", "x\ny", '"', " ", "", "a,\tb", "007", "-3"]]
    written = io.StringIO(Path(files.write(name, rows)).read_bytes().decode(), newline="")
    assert list(csv.DictReader(written, delimiter=delimiter)) == files.read(name) == rows


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_formulas_stay_text_and_are_read_back_exactly(files, capsys, name, delimiter):
    formulas = ["=cmd()", "@SUM(A1)", "+cmd|x!A0", "-2+3", "-2-3", "\t=1", " =1", "'=1", "''@a()"]
    others = ["-3", "+1.5e-3", "-1,5%", "-inf", "-", "+/-", "'tis", "'-3", "a=b", "@user", "-ing", "--dry-run", "=="]
    rows = [{"=name": text, "n": -3} for text in formulas + others]
    written = io.StringIO(Path(files.write(name, rows[:1], rows[1:])).read_text(), newline="")
    cells = [["'=name", "n"], *([f"'{text}", "-3"] for text in formulas), *([text, "-3"] for text in others)]
    assert list(csv.reader(written, delimiter=delimiter)) == cells
    assert files.read(name) == rows
    assert capsys.readouterr().err.count("spreadsheet = false") == 1
    assert files.read(files.write(name, rows, spreadsheet=False), spreadsheet=False) == rows


def test_tsv_without_a_header_is_marked_only_on_request(files):
    assert Path(files.write("a.tsv", [("@a", "'=b")])).read_text() == "@a\t'=b\n"
    assert files.read("a.tsv", header=False) == [{"column0": "@a", "column1": "'=b"}]
    assert Path(files.write("a.tsv", [("=a", 1)], spreadsheet=True)).read_text() == "'=a\t1\n"


def test_dates_that_the_sample_left_open_are_not_guessed(files):
    save("day,n\n" + "01/01/2024,1\n" * 50 + "01/02/2024,1\n")
    with pytest.raises(InputError, match=r"line 52: .*day or the month"):
        files.read("a.csv", limits={"sample_bytes": 100})
    assert column(files, "01/01/2023", "01/01/2024") == [datetime.date(2023, 1, 1), datetime.date(2024, 1, 1)]


def test_a_late_key_is_not_dropped(files):
    with pytest.raises(InputError, match=r'out.csv: a row has "b".*`columns`'):
        files.write("out.csv", [{"a": 1}] * 2000, [{"a": 1, "b": 2}])
    path = files.write("out.csv", [{"a": 1}] * 1999, [{"a": 1, "b": 2}])
    assert Path(path).read_text() == "a,b\n" + "1,\n" * 1999 + "1,2\n"


def test_tsv_without_names_is_plain_lines(files):
    tuples = files.write("a.tsv", [('"Hi,', 1), ('it"s', None), ("a\tb", 3)])
    assert Path(tuples).read_text() == '"Hi,\t1\nit"s\t\n"a\tb"\t3\n'
    assert Path(files.write("b.tsv", ['"a\t1', "b\t2"])).read_text() == '"a\t1\nb\t2\n'
