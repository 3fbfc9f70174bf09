import os
import sys
import types
from pathlib import Path

import pytest

import hws.workflow
from hws.objects import digests
from hws.workflow.fingerprints.values import Digester, FunctionState


def fingerprint(source):
    module = types.ModuleType("users_own")
    exec(compile(source, "/users/own.py", "exec"), vars(module))
    return Digester().fingerprint(module.f, Path("/users"))


@pytest.mark.parametrize(
    "source",
    [
        "def f(row): return X",
        "K = {'a': [X]}\ndef f(row): return K",
        "def f(row, k=X): return k",
        "def g(n): return g(n - 1) if n else X\ndef f(row): return [g(n) for n in row]",
        "f = (lambda k: lambda row: k)(X)",
        "import functools\nf = functools.partial(max, X)",
        "import functools\n@functools.lru_cache\ndef g(): return X\ndef f(row): return g()",
        "import contextlib\n@contextlib.contextmanager\ndef g(): yield X\ndef f(row): return g()",
        "class A:\n  @property\n  def k(self): return X\nclass B(A): pass\ndef f(row): return B().k",
        "class A:\n  @staticmethod\n  def k(): return X\ndef f(row): return A.k()",
        "class A:\n  def __init__(self, k): self.k = k\n  def go(self, row): return self.k\nf = A(X).go",
        "import dataclasses\n@dataclasses.dataclass\nclass A: k: int = X\ndef f(row): return A()",
        "class A:\n  k: int = X\n  def g(self) -> int: return self.k\ndef f(row): return A().g()",
        "import typing\nclass A(typing.NamedTuple): k: int = X\ndef f(row): return A()",
        "import typing\nclass A(typing.TypedDict): k: typing.Literal[X]\ndef f(row): return A.__annotations__",
        "import dataclasses\n@dataclasses.dataclass(frozen=True, slots=True)\nclass A: k: int | None\n"
        "a = A(X)\ndef f(row): return a",
        "import enum\nclass A(enum.Enum): K = X\ndef f(row): return A.K.value",
        "import collections\nA = collections.namedtuple('A', 'k')\na = A(X)\ndef f(row): return a",
        "import numpy\nA = numpy.zeros(9999)\nA[5000] = X\ndef f(row): return A",
        "import numpy\ng = numpy.vectorize(lambda v: X)\ndef f(row): return g(row)",
        "import re\nP = re.compile('X')\ndef f(row): return P",
        "import types\nm = types.ModuleType('m')\nm.k = X\ndef f(row): return m.k",
        "import types\nm = types.ModuleType('m')\nm.k = X\ndef g(c): return c.k\ndef f(row): return g(m)",
        "import types\nm = types.ModuleType('m')\nm.k = X\ndef a(): return m\ndef f(row): return a().k",
        "import functools\nclass Times:\n  def __init__(self, g, k): self.k = k; functools.update_wrapper(self, g)\n"
        "  def __call__(self, row): return self.k\nf = Times(lambda row: row, X)",
        "import functools\nf = functools.singledispatch(lambda row: 0)\nf.register(dict, lambda row: X)",
        "def g(): return X\ndef f(row): return globals()[row]()",
        "import threading\nL = threading.Lock()\nS = {'a', 'b', X}\ndef f(row): return L, S",
    ],
)
def test_a_fingerprint_follows_all_that_a_function_uses(source):
    first, moved, other = (
        fingerprint(text)
        for text in (source.replace("X", "1"), "\n# Hm.\n" + source.replace("X", "1"), source.replace("X", "2"))
    )
    assert not first.opaque
    assert first.digest == moved.digest != other.digest


def test_reading_a_class_s_annotations_changes_no_fingerprint():
    source = "class A: k: int\ndef f(row): return A"
    assert fingerprint(source).digest == fingerprint(source + "\nA.__annotations__").digest


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are computed at once")
@pytest.mark.parametrize("first_line", ["class A:", "@dataclass\nclass A:", "class A(NamedTuple):"])
@pytest.mark.parametrize("annotation", ["Absent", "list[A] | None"])
def test_an_annotation_may_name_what_is_not_yet_defined(first_line, annotation):
    source = "from dataclasses import dataclass\nfrom typing import NamedTuple\n"
    source += f"{first_line}\n  k: {annotation} = X\ndef f(row): return A()"
    first, again, other = (fingerprint(source.replace("X", value)) for value in "112")
    assert not first.opaque
    assert first.digest == again.digest != other.digest


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("Activation", "activation"),
        ("Program", "programs.console"),
        ("RFunction", "programs.r"),
        ("Relation", "algebra"),
        ("Workflow", "algebra"),
    ],
)
def test_a_public_class_keeps_its_first_digest_wherever_it_lives(monkeypatch, name, module):
    cls = getattr(hws.workflow, name)
    monkeypatch.setattr(cls, "__module__", "hws.workflow.compiler")
    assert Digester().digest(cls).hex() == digests.of_text(f"hws.workflow.{module} 0.1.0 {name}")


@pytest.mark.parametrize(
    ("source", "may_keep"),
    [
        ("K = {'a': [1.5]}\ndef f(z=None): return K['a']", False),
        ("import re, numpy\nP, A = re.compile('a'), numpy.ones(3)\ndef f(): return P.match('a'), A.sum()", False),
        ("class A:\n  def __init__(self): self.x = 'x'\na = A()\ndef f(): return a.x, A()", False),
        ("import dataclasses\n@dataclasses.dataclass(frozen=True)\nclass A: k: int = 1\ndef f(): return A()", False),
        ("import os\ndef f(): return os.environ.get('KEPT')", False),
        ("import os\ndef f(): os.environ['KEPT'] = '1'", True),
        ("K = {'a': [1]}\ndef f(): K['a'].append(2)", True),
        ("K = [1.5]\ndef f(): K[0] = float('1.5')", True),
        ("keep = [].append\ndef f(): keep(1)", True),
        ("import functools\nf = functools.partial(lambda k: k.append(1), k=[])", True),
        ("def f(*, kept={}): kept[1] = 1", True),
        ("K = 1\ndef f():\n  global K\n  K = 1", True),
        ("def make(k):\n  def f():\n    nonlocal k\n    k = 0\n  return f\nf = make(0)", True),
        ("def f(): f.kept = 1", True),
        ("def f(): vars(f).update(kept=1)", True),
        ("class A:\n  def __init__(self): A.kept = 1\ndef f(): A()", True),
        ("import functools\ng = functools.cache(len)\ndef f(): return g('')", True),
        ("import functools\nclass A:\n  k = functools.cached_property(id)\na = A()\ndef f(): a.k", True),
        ("import io, xml.etree.ElementTree as E\nT = E.ElementTree()\ndef f(): T.parse(io.StringIO('<a/>'))", True),
        ("import types\nm = types.ModuleType('m')\nm.__getattr__ = {'__file__': ''}.get\ndef f(): m.k", True),
        ("def f(): __import__('os')", True),
        ("import numpy\nA = numpy.ones(3)\ndef f(): A[1] = 2", True),
        ("import numpy\nA = numpy.ones(10**5)\ndef f(): return A", True),
    ],
)
def test_whether_a_function_may_have_kept_something(monkeypatch, source, may_keep):
    monkeypatch.setitem(os.environ, "KEPT", "0")
    exec(compile(source, "/users/own.py", "exec"), namespace := {"__name__": "users_own"})
    found, state = fingerprint(source), FunctionState(namespace["f"])
    namespace["f"]()
    assert bool(found.remembers or found.assigned & found.names or state.has_changed()) == may_keep
