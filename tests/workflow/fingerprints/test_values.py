import sys
import types
from pathlib import Path

import pytest

import hws.workflow
from hws.support import digests
from hws.workflow.fingerprints.values import Digester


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
        ("K = ('a', 1.5, None)\ndef f(row, z=0.5): return K", False),
        ("import re, pathlib\nP, D = re.compile('a'), pathlib.Path('d')\ndef f(row): return P.match('a'), D", False),
        ("import functools\nf = functools.partial(lambda row, k: k, k='a')", False),
        ("def f(row):\n  n = 1\n  return [lambda: n]", False),
        ("K = {'a': [1]}\ndef f(row): K['a'].append(2)", True),
        ("K = ([],)\ndef f(row): return K", True),
        ("keep = [].append\ndef f(row): keep(1)", True),
        ("import functools\nf = functools.partial(lambda row, k: k, k=[])", True),
        ("def f(row, *, kept={}): return kept", True),
        ("K = 1.5\ndef f(row):\n  global K\n  K = 2", True),
        ("def make(k):\n  def f(row):\n    nonlocal k\n    k = 2\n  return f\nf = make(0)", True),
        ("def f(row): f.kept = 1", True),
        ("def f(row): setattr(f, 'kept', 1)", True),
        ("class A: kept = []\ndef f(row): return A", True),
        ("class A:\n  def go(self, row): pass\nf = A().go", True),
        ("import functools\ng = functools.cache(len)\ndef f(row): return g(row)", True),
        ("import numpy\nA = numpy.ones(3)\ndef f(row): A[1] = 2", True),
    ],
)
def test_whether_a_function_has_anywhere_to_keep_something(source, may_keep):
    found = fingerprint(source)
    assert bool(found.remembers or found.assigned) == may_keep
