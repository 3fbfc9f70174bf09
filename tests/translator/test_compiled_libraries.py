"""A release of NumPy or numba that changes what hws uses of their insides gives a slower right answer, or says so."""

import ctypes

import numpy as np
import pytest
from llvmlite import ir
from numba.core import base, callconv

import hws
from hws.filters import kernel
from hws.filters.compiling.intrinsics import intrinsic
from hws.testing import run_filter
from hws.translator import numbers, runner


@kernel
def count(bins, at, weight):
    bins[at] += weight
    return bins[at], at > 0


class Counting(hws.Filter):
    def start(self):
        self.bins = np.zeros(3, "f4")

    def process(self, port, at):
        self.send(count(self.bins, at, 0.5))


class Cosines(hws.Filter):
    def process(self, port, x):
        self.send((np.cos(x), np.hypot(x, 1)))


def calls_of_python(cls, monkeypatch):
    """The answer must be the plain one."""
    calls, operate = [], runner.Runner._operate
    monkeypatch.setattr(runner.Runner, "_operate", lambda *given: calls.append(given) or operate(*given))
    records = [0, 2, 2, 1]
    assert repr(run_filter(hws.compiled(type("Fast", (cls,), {})), records)) == repr(run_filter(cls, records))
    return len(calls)


@pytest.mark.parametrize("change", ["another parameter", "no such method"])
def test_a_kernel_is_called_by_python_if_numba_calls_it_otherwise(change, monkeypatch):
    assert calls_of_python(Counting, monkeypatch) == 0
    usual = callconv.CPUCallConv.get_function_type

    def longer(*given):
        return ir.FunctionType(ir.IntType(32), [*usual(*given).args, ir.IntType(64)])

    monkeypatch.setattr(callconv.CPUCallConv, "get_function_type", longer if change == "another parameter" else None)
    assert calls_of_python(Counting, monkeypatch) == 4


def test_a_ufunc_is_called_by_python_if_its_fields_have_moved(monkeypatch):
    class Moved(ctypes.Structure):
        _fields_ = (("new", ctypes.c_int64), *numbers._Ufunc._fields_)

    assert calls_of_python(Cosines, monkeypatch) == 0
    monkeypatch.setattr(numbers, "_Ufunc", Moved)
    assert calls_of_python(Cosines, monkeypatch) == 8


def test_an_intrinsic_names_the_release_that_it_does_not_work_with(monkeypatch, tmp_path):
    @intrinsic("int64")
    def size(builder, array):
        return builder.extract_value(array.shape, 0)

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    dispatcher = kernel(lambda array: size(array)).dispatcher
    dispatcher.targetctx.refresh()
    monkeypatch.delattr(base.BaseContext, "make_array")
    with pytest.raises(Exception, match=r"hws cannot compile its size\(\) with numba .*install an earlier numba"):
        dispatcher(np.zeros(1))
