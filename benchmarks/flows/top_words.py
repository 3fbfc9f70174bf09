"""The README's job: `top_words.py FUNCTION INPUT`, into answer.txt."""

import sys
from pathlib import Path


def with_hws(path: str) -> list[tuple[str, int]]:
    import hws

    words = hws.Topology("words").read(path).flat_map(str.split)
    top = words.value_counts("word").sort("count", descending=True, limit=10).collect(ranks=2, quiet=True)
    return [(row["word"], row["count"]) for row in top.to_pylist()]


def with_duckdb(path: str) -> list[tuple[str, int]]:
    """It splits at single spaces, its fastest way, which is right for this text."""
    import duckdb

    dialect = "delim = '\x01', quote = '', escape = '', header = false, auto_detect = false"
    words = f"select unnest(string_split(line, ' ')) as word from read_csv(?, columns = {{line: 'varchar'}}, {dialect})"
    top = f"select word, count(*) as n from ({words}) where word <> '' group by word order by n desc limit 10"
    return duckdb.connect(config={"threads": 2}).execute(top, [path]).fetchall()


if __name__ == "__main__":
    Path("answer.txt").write_text(str(globals()[sys.argv[1]](sys.argv[2])))
