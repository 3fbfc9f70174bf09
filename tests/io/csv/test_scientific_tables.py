"""Tables as scientists' programs write them give the same rows, or the same refusal, from a file and a stream."""

import csv
import datetime
import io
import pickle
import random
from pathlib import Path

import pytest

from hws import InputError
from hws.io.endless.follow import FollowReader

SMALL = {"sample_bytes": 60, "item_bytes": 200}


def refuse(problem):
    raise InputError(problem)


def streamed(name, sizes, fault=refuse, **options):
    data, rows = Path(name).read_bytes(), []
    parser = FollowReader(name, **options).new_parser(name)
    while data:
        size = sizes()
        rows += parser.feed(data[:size], fault)
        data, parser = data[size:], pickle.loads(pickle.dumps(parser))
    return rows + parser.end(fault)


@pytest.fixture(params=["file", "stream at once", "stream in drops"])
def read(request, files):
    def read(name, text, **options):
        Path(name).write_bytes(text.encode())
        if request.param == "file":
            return files.read(name, 3, **options)
        return streamed(name, lambda: 3 if "drops" in request.param else 1 << 16, **options)

    return read


XY = [("x", "y"), (0.5, 1), (2.5, 3)]
NAMED = [("column0", "x", "y"), ("g1", 0.5, 1), ("g2", 2.5, 3)]
SPACE = {"delimiter": " "}


@pytest.mark.parametrize(
    ("name", "text", "options", "table"),
    [
        ("a.csv", "# x y\n 0.5  1\n 2.5  3\n", SPACE, XY),
        ("a.csv", "# a run\n#   x   y\n# -----\n5e-1 1\n2.5 3\n", SPACE, XY),
        ("a.csv", "# x y\n0.5 1\n2.5 3\n", {}, XY),
        ("a.csv", "# seed 42\n0.5 1\n", SPACE, [("column0", "column1"), (0.5, 1)]),
        ("a.csv", "# %ECSV 1.0\n# ---\n# - {name: x, unit: m}\nx y\n0.5 1\n2.5 3\n", {}, XY),
        ("a.tsv", "#\tx\ty\n0.5\t1\n2.5\t3\n", {}, XY),
        ("a.csv", "# x,y\n0.5,1\n", {"header": False}, [("column0", "column1"), (0.5, 1)]),
        ("a.csv", '# a,"b\nx,y\n# Step = 1\n# 0.4, 0.7\n0.5,1\n#\n# c,"d\n#note\n2.5,3\n# took 1 s\n# \n', {}, XY),
        ("a.csv", "% a,b\nx,y\n0.5,1\n%1,2\n2.5,3\n", {"comment": "%"}, XY),
        ("a.csv", "x,y\n0.5,1\n#1,2\n2.5,3\n", {"comment": "#"}, XY),
        ("a.csv", "x,y\r\n0.5,1\r\n\ufeffx,y\r\n2.5,3\r\n", {}, XY),
        ("a.csv", "# a,b\nx,y\nz,w\n", {}, [("a", "b"), ("x", "y"), ("z", "w")]),
        ("a.tsv", "tags\na,b\nc\n", {}, [("tags",), ("a,b",), ("c",)]),
        ("a.csv", "w\nw\n\nv\n", {}, [("w",), ("w",), ("v",)]),
        ("a.csv", "hex,name\n#ff0000,red\n#00f,blue\n", {}, [("hex", "name"), ("#ff0000", "red"), ("#00f", "blue")]),
        ("a.csv", "#f00,red\n0f0,lime\n", {"header": ["h", "n"]}, [("h", "n"), ("#f00", "red"), ("0f0", "lime")]),
        ("a.csv", "what,n\n# of cats,5\n", {"comment": ""}, [("what", "n"), ("# of cats", 5)]),
        ("a.csv", 'a,n\n"x\n# y",5\n', {}, [("a", "n"), ("x\n# y", 5)]),
        ("a.tsv", "piece\tn\n##ing\t5\n#\t6\n", {}, [("piece", "n"), ("##ing", 5), ("#", 6)]),
        (
            "a.tsv",
            '##fileformat=VCFv4.2\n##INFO=<ID=A,Description="a, b">\n##x=<a,b,c>\n#CHROM\tPOS\tINFO\nc1\t5\tA=1,2;B\n',
            {},
            [("#CHROM", "POS", "INFO"), ("c1", 5, "A=1,2;B")],
        ),
        ("a.tsv", "x\ty\ng1\t0.5\t1\ng2\t2.5\t3\n", {}, NAMED),
        ("a.csv", '"x" "y"\n"g1" 0.5 1\n"g2" 2.5 3\n', {}, NAMED),
        ("a.csv", '"x","y"\n"g1",0.5,1\n"g2",2.5,3\n', {}, NAMED),
        ("a.csv", '"","x","y"\n"g1",0.5,1\n"g2",2.5,3\n', {}, NAMED),
        ("a.csv", "x y\ng1 0.5 1\ng2 2.5 3\n", SPACE, NAMED),
        ("a.tsv", "x\ng1\t5\ng2\t7\n", {}, [("column0", "x"), ("g1", 5), ("g2", 7)]),
        ("a.tsv", "a\tb,c,d\ne\tf,g,h\n", {"header": ["k", "v"]}, [("k", "v"), ("a", "b,c,d"), ("e", "f,g,h")]),
        ("a.csv", "k\tv (a;b)\ne\tf;g\n", {}, [("k", "v (a;b)"), ("e", "f;g")]),
        ("a.tsv", 'n\tt\n1\t"Hi" he said\n2\t"a\tb"\n', {}, [("n", "t"), (1, '"Hi" he said'), (2, "a\tb")]),
        ("a.tsv", 'n\tt\n1\t"open\n2\tx\n3\t"too\n', {}, [("n", "t"), (1, '"open'), (2, "x"), (3, '"too')]),
        ("a.tsv", 'n\tt\n1\t"def f():\n\tpass"\n', {}, [("n", "t"), (1, "def f():\n\tpass")]),
        ("a.tsv", 'n\tt\n1\t"a\n2\tb"\n', {"quote": '"'}, [("n", "t"), (1, "a\n2\tb")]),
        ("a.csv", 'n,t,u\n1,"Elm St, 4\nAlto, PE",x\n', {}, [("n", "t", "u"), (1, "Elm St, 4\nAlto, PE", "x")]),
    ],
)
def test_the_right_rows(read, name, text, options, table):
    names, *rows = table
    assert read(name, text, **options) == [dict(zip(names, row, strict=True)) for row in rows]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "x,y\n1,2\n#4,5\n7,8\n", "line 3: '#4'.*comment"),
        ("a.csv", "what,n\ndogs,4\n# of cats,5\n", "line 3: .*comment or a row"),
        ("a.csv", "hex,name\n#f00,red\n#0f0\n#00f,blue\n", "line 3: the row has 1 values"),
        ("a.csv", "name,price\nnut,1,5\nfig,2,5\n", "line 2: .*row names"),
        ("a.tsv", 'n\tt\ty\n0\tz\t1\n1\t"a\t5\n2\tb\t6\n3\t12"\t7\n', 'line 3: .*quote = ""'),
        ("a.tsv", 'n\tt\n1\t"a\n2\tb\n3\t12"\n', 'line 2: .*quote = ""'),
        ("a.csv", 'n,t,y\n1,"a,5\n2,b,6\n3,12",7\n', 'line 2: .*quote = ""'),
        ("a.tsv", 'n\tt\n1\t"cut of', "line 2: a quote is never closed"),
        ("a.tsv", 'n\tt\n1\tx\n2\t"cut\nof', "line 4: the row has 1 values"),
    ],
)
def test_doubt_is_refused(read, name, text, message):
    with pytest.raises(InputError, match=message):
        read(name, text)


def test_a_stray_quote_holds_up_neither_a_long_file_nor_a_feed(files):
    Path("a.tsv").write_text('n\tt\n0\t"open\n' + "".join(f"{n}\tplain\n" for n in range(1, 2000)) + '2000\t12"\n')
    rows = files.read("a.tsv", 3, limits={"item_bytes": 3000})
    assert [row["n"] for row in rows] == list(range(2001)) and rows[0]["t"] == '"open'
    assert streamed("a.tsv", lambda: 3000) == rows


def column(values):
    return "k,v\n" + "".join(f"k{at},{value}\n" for at, value in enumerate(values))


@pytest.mark.parametrize("word", ["***", "<0.5", "n.d.", "T"])
@pytest.mark.parametrize("at", [0, 2, 4])
@pytest.mark.parametrize("others", [["9.5", "10.5", "2", "-.5"], ["9", "10", "11", "12"], ["2024-01-31"] * 4])
def test_a_stray_word_is_named_wherever_it_stands(read, word, at, others):
    text = column([*others[:at], word, *others[at:]])
    with pytest.raises(InputError, match=f"line {at + 2}: ") as caught:
        read("a.csv", text)
    assert all(part in str(caught.value) for part in (repr(word), "missing", "types"))
    values = [row["v"] for row in read("a.csv", text, missing=[word])]
    assert values.pop(at) is None and not any(isinstance(value, str) for value in values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["n.d."] * 100 + ["0.5"], "line 2: 'n.d.' stands among numbers"),
        (["T"] * 100 + [f"{n}.5" for n in range(99)], "line 2: 'T' stands among numbers"),
        ([""] * 100 + ["0.5"], "line 102: .*no value at the start.*types"),
        (["0.5"] * 100 + ["n.d."], "line 102: 'n.d.' does not fit"),
        (["2024-01-31", "0000-00-00"], "line 3: '0000-00-00' stands among dates"),
    ],
)
def test_the_sample_may_have_either_side_alone(files, values, message):
    Path("a.csv").write_text(column(values))
    with pytest.raises(InputError, match=message):
        files.read("a.csv", 2, limits=SMALL)


def test_a_stray_word_in_another_file(files):
    Path("1.csv").write_text(column(["***"]))
    Path("2.csv").write_text(column([9.5, 10.5]))
    with pytest.raises(InputError, match=r"1.csv, line 2: '\*\*\*'"):
        files.read(".")


@pytest.mark.parametrize(
    "values",
    [
        ["Alien", "1984", "300", "Up", "Heat"],
        ["12A", "12", "14", "14B", "15"],
        ["X", "1", "2", "3", "22", "MT"],
        ["***", "007", "12"],
        ["v2", "1.2", "1.2.3", "2.0b1", "2.1"],
        ["red", "red", "red", "7"],
    ],
)
def test_text_with_some_numbers_stays_text(read, values):
    assert [row["v"] for row in read("a.csv", column(values))] == values


def test_a_feed_can_skip_stray_words(files):
    Path("a.csv").write_text(column(["***", "2024-01-31", "?", "2024-02-01"]))
    faults = []
    rows = streamed("a.csv", lambda: 999, faults.append)
    assert [row["v"] for row in rows] == [datetime.date(2024, 1, 31), datetime.date(2024, 2, 1)] and len(faults) == 2


@pytest.mark.parametrize("seed", range(40))
def test_a_file_and_a_stream_give_the_rows_that_were_written(files, seed):
    chance = random.Random(seed)
    pieces = ["a", "é", " ", ",", ";", "\t", '"', "\n", "\r\n", "\r", "\n# b\n", "#", "\n\n"]
    delimiter, ending = chance.choice(",;\t"), chance.choice(["\n", "\r\n"])
    rows = [{"n": n, "t": "t" + "".join(chance.choices(pieces, k=chance.randrange(6))), "x": n / 4} for n in range(20)]
    text = chance.choice(["", "\ufeff", f"# made, today{ending}"]) + delimiter.join("ntx") + ending
    for row in rows:
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter).writerow(row.values())
        text += line.getvalue()[:-2] + ending + chance.choice(["", "", "", ending, f'# a{delimiter}"b{ending}'])
    Path("a.csv").write_bytes(text.encode())
    assert files.read("a.csv", 3, limits={"item_bytes": chance.choice([20, 1000])}) == rows
    assert streamed("a.csv", lambda: chance.choice([1, 9, 200])) == rows


def test_rows_that_look_like_comments_or_the_header_survive_writing(files):
    rows = [{"a": "x", "b": "y"}, {"a": "# c", "b": "d"}, {"a": "a", "b": "b"}]
    assert files.read(files.write("a.csv", rows)) == rows
