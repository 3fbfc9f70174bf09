import math
import random

import numpy as np
import pytest

from hws.errors import InputError
from hws.workflow.programs import exchange


def read(tmp_path, text, **types):
    (tmp_path / "output.csv").write_text(text)
    return exchange.read_output(str(tmp_path), [{}], types, None)


@pytest.mark.parametrize("form", ["%.18e", "%+.17g", "%30.17E", "%-30.17g", "%#.17g", "%030.17e"])
def test_printf_s_numbers_come_back_exactly(tmp_path, form):
    draw = random.Random(form)
    numbers = [draw.uniform(-1, 1) * 10.0 ** draw.randint(-300, 300) for _ in range(200)] + [0.0, 1e22, -math.inf]
    numbers = numbers[:-1] if form.startswith("%0") else numbers  # Python pads "inf" with zeros, and C does not.
    rows = read(tmp_path, "x\n" + "".join(f"{form % number}\n" for number in numbers))
    assert [row["x"] for row in rows] == numbers


def test_a_table_from_savetxt(tmp_path):
    np.savetxt(tmp_path / "output.csv", [[1, 2.5], [np.inf, -3e-200]], delimiter=",", header="a,b")
    assert exchange.read_output(str(tmp_path), [{}], {}, None) == [{"a": 1, "b": 2.5}, {"a": np.inf, "b": -3e-200}]


def test_a_table_from_fortran(tmp_path):
    text = " n, x, y\n          12,   1.5D+03    ,  0.1234-100\n  -3,    ,  -Infinity\n"
    assert read(tmp_path, text) == [{"n": 12, "x": 1500, "y": 0.1234e-100}, {"n": -3, "x": None, "y": -math.inf}]
    assert repr(read(tmp_path, "n\n5.\n", n=int)) == "[{'n': 5}]"


def test_a_fortran_field_that_overflowed_is_refused(tmp_path):
    with pytest.raises(InputError, match='"x" has stars in place of a number'):
        read(tmp_path, "x\n 1.5\n****\n")
    assert read(tmp_path, "x\n*\n***\n") == [{"x": "*"}, {"x": "***"}]


def test_other_spellings():
    expected = {"+1.5": 1.5, ".5": 0.5, "5.": 5.0, "+3": 3, "1e5": 1e5, "1.5d3": 1500.0, "-.5+101": -0.5e101}
    expected |= {"Inf": math.inf, "0x1.8p+1": 3.0, "np.float64(2.5)": 2.5, "np.int64(2)": 2}
    expected |= dict.fromkeys(["nan", "-nan", "NaN", "NAN", "-nan(ind)"], math.nan)
    assert repr({text: exchange.parse_number(text) for text in expected}) == repr(expected)


@pytest.mark.parametrize(
    "text", ["007", "-007", "12e34", "1e999", "1d5", "1-100", "1.5-2", "1_000", ".", "Nan", "1.2.3"]
)
def test_what_stays_text(tmp_path, text):
    assert read(tmp_path, f"x\n{text}\n") == [{"x": text}]
