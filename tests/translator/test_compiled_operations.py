"""Each operation, on the values at its edges, gives Python's own result or Python's own error."""

import datetime
import decimal
import itertools
import math
import os
import random
import runpy
import zoneinfo

import numpy as np
import pytest

import hws
from hws.testing import run_filter

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")

SOURCE = """\
import math
import numpy as np
import hws

class Operations(hws.Filter):
    def process(self, port, record):
        number, a, b = record
        try:
{branches}
        except Exception as error:
            self.send(repr(error))
"""

INTEGERS = [0, 1, -1, 2, -3, 7, 63, 64, 300, 2**31, 2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -7.25, 1e-320, 1e308, 2.0**53, 2.0**63, math.inf, -math.inf, math.nan]
TEXTS = [
    "",
    "a",
    " a b ",
    "aXa",
    "é",
    "aéa\u2003",
    "\x1c1\x85",
    "-12",
    "1_0",
    "٣",
    "1e5",
    ".",
    "日本語",
    "\udc80",
    "1\0",
]
ARITHMETIC = [f"a {sign} b" for sign in ("+", "-", "*", "/", "//", "%", "<", "==", ">=")]
BITS = [f"a {sign} b" for sign in ("&", "|", "^", ">>")]
HASHES = [0, 5, -3, 2**63 - 1, 2**63, 0xCBF29CE484222325, 2**64 - 1]
MASKED = ["(a * b + 1) & (2**64 - 1)", "(a << b % 70 ^ ~a) % 2**64 >> 1", "(-a * 0x9E3779B97F4A7C15 - 2**70) & 0xFF"]
ONE_NUMBER = ["-a", "abs(a)", "int(a)", "float(a)", "round(a)", "round(a, 1)", "bool(a)", "str(a)", "a ** 2"]
MATH = ["math.floor(a)", "math.sqrt(a)", "math.log(a)", "math.exp(a)", "math.atan2(a, b)", "math.degrees(a)"]
UFUNCS = ["np.sqrt(a)", "np.log10(a)", "np.maximum(a, b)", "np.isnan(a)", "np.float32(a)", "np.int16(a)"]
ON_TEXTS = [
    *(f"a.{name}(b)" for name in ("find", "rindex", "count", "startswith", "endswith", "strip", "rpartition")),
    *("a < b", "a == b", "b in a", "a + b", "'|'.join(a.split(b))", "a.find(b, 1)", "a.endswith(b, 0, -1)"),
    *("int(a)", "float(a)", "len(a.split())", "a.strip()", "a.upper()", "a.isspace()", "ord(a)"),
]
INDEXED = ["a[b]", "a[b:]", "a[:b]", "a[b::-1]", "a[::b]", "len(a.split('a', b))", "a.split()[b]", "(a, 1)[b]"]
CLOCKS = [datetime.datetime.min, datetime.datetime.max, datetime.datetime(1969, 12, 31, 23, 59, 58, 7)]
CLOCKS += [datetime.datetime(2024, 3, 31, 1, tzinfo=it) for it in (datetime.timezone.utc, zoneinfo.ZoneInfo("CET"))]
DAYS = [datetime.date.min, datetime.date(2024, 2, 29)]
SPANS = [datetime.timedelta(*it) for it in ((0,), (-1, 5, 1), (0, 7200), (3_000_000, 0, 1))]
FIELDS = (
    "(a.hour, a.minute, a.second, a.microsecond, a.date())",
    "(a.year, a.month, a.day, a.weekday(), a.isoweekday())",
)
BERLIN, PARIS = map(zoneinfo.ZoneInfo, ("Europe/Berlin", "Europe/Paris"))
ZONES = [BERLIN, PARIS, datetime.timezone.utc, datetime.timezone(datetime.timedelta(hours=2))]
#: Around the hour that the first two repeat.
ZONED = [
    datetime.datetime(2023, 10, 29, hour, 30, fold=fold, tzinfo=zone)
    for hour, fold, zone in itertools.product((0, 2, 3), (0, 1), ZONES)
]
DECIMALS = ["0", "0.00", "-0.0", "1.5", "-1.50", "1E+2", "0.1", "99999999999999999", "1E-18", "1E-19", "NaN", "-Inf"]
DECIMALS = [decimal.Decimal(it) for it in (*DECIMALS, "-9007199254740993", "0.3333333333333333333333333333")]
OF_DECIMALS = ["a + b", "b - a", "a * b", "a < b", "b <= a", "a == b", "a / b"]
OF_SPANS = "(b.days, b.seconds, b.microseconds, b.total_seconds())", "b + a", "b - b"


def of_type(dtype):
    numbers = FLOATS if np.dtype(dtype).kind == "f" else INTEGERS
    with np.errstate(all="ignore"):
        return list(np.array(numbers).astype(dtype))


def random_floats():
    rng = random.Random(1)
    return [rng.gauss(0, 1) * 10 ** rng.randrange(-20, 20) for _ in range(2000)]


CASES = {
    "ints": ([*ARITHMETIC, *BITS, *ONE_NUMBER, "~a", "a << b % 70", "a ** (b % 70 - 3)"], INTEGERS, INTEGERS),
    "unsigned": (
        [*ARITHMETIC[3:], *BITS, *MASKED, "b % a", "str(a)", "a == b * 1.0", "{a: 1}.get(b)"],
        HASHES,
        INTEGERS,
    ),
    "floats": ([*ARITHMETIC, *ONE_NUMBER, *MATH, *UFUNCS, "abs(a) ** b"], FLOATS, FLOATS),
    "int and float": ([*ARITHMETIC, *MATH, "min(a, b)", "a & b"], [*INTEGERS, None], FLOATS),
    "uint8 and int": ([*ARITHMETIC, *BITS, "-a", "a << b", "a ** b"], of_type("u1"), INTEGERS),
    "int64 and uint64": (ARITHMETIC, of_type("i8"), of_type("u8")),
    "float32 and float": ([*ARITHMETIC, *UFUNCS, "a ** b"], of_type("f4"), FLOATS),
    "squares": (["a ** 2", "float(f'{a:.6f}')", "a // b"], random_floats(), [0.37]),
    "texts": (ON_TEXTS, TEXTS, TEXTS),
    "times": (["a - b", "a < b", *FIELDS], CLOCKS[:3], CLOCKS[:3]),
    "zones": (["a - b", "a == b", "a < b", *FIELDS], ZONED, [*ZONED, CLOCKS[2]]),
    "calendar": (["(a.year, a.month, a.day)"], [*map(datetime.date.fromordinal, range(1, 3_652_060, 1999))], [0]),
    "decimals": ([*OF_DECIMALS, "(-a, abs(a), bool(a))", "float(a)", "{a: 1}.get(b)"], DECIMALS[:10], DECIMALS),
    "decimals and others": (OF_DECIMALS, DECIMALS, [0, -3, 2**63 - 1, 0.1, 1.5, math.nan]),
    "durations": (["a + b", "a - b", *OF_SPANS], CLOCKS[:3], SPANS),
    "dates": (["a + b", "a - b", "a.weekday()", "a - a"], DAYS, SPANS),
    "indexes": (INDEXED, TEXTS, [0, 1, 2, 4, -1, -2, -5, 99]),
}
if int(os.environ.get("HWS_TEST_SEEDS", "1")) > 1:
    ALL = {dtype: of_type(dtype) for dtype in ("?", "i1", "u2", "i4", "i8", "u8", "f4", "f8")}
    ALL |= {"int": INTEGERS, "float": FLOATS, "bool": [False, True]}
    for (first, lefts), (second, rights) in itertools.product(ALL.items(), repeat=2):
        CASES[f"{first}, {second}"] = ([*ARITHMETIC, *BITS, *(ONE_NUMBER + MATH) * (first == second)], lefts, rights)


@pytest.mark.parametrize(("expressions", "lefts", "rights"), CASES.values(), ids=CASES)
def test_operations(expressions, lefts, rights, tmp_path):
    lines = [f"            if number == {number}: self.send({it})" for number, it in enumerate(expressions)]
    (file := tmp_path / "operations.py").write_text(SOURCE.format(branches="\n".join(lines)))
    plain = runpy.run_path(str(file))["Operations"]
    records = list(itertools.product(range(len(expressions)), lefts, rights))
    answers = zip(records, run_filter(plain, records), strict=True)
    fitting = [(record, it) for record, it in answers if type(it) is not int or -(2**63) <= it < 2**63]
    found = run_filter(hws.compiled(plain), [record for record, _ in fitting])
    wrong = [
        (expressions[record[0]], *record[1:], want, got)
        for (record, want), got in zip(fitting, found, strict=True)
        if (type(want), repr(want)) != (type(got), repr(got))
    ]
    assert not wrong, wrong[:8]
