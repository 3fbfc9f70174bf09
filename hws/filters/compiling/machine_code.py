"""Runs a kernel's machine code without importing numba.

The code includes numba's wrapper, a CPython function that unpacks the arguments, packs the result and raises errors.
llvmlite links it to three small C extensions of numba's, which are loaded without the package around them.
"""

from __future__ import annotations

import builtins
import ctypes
import functools
import importlib.machinery
import importlib.util
import os
import pickle
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numpy as np

#: Compiled code unpickles its errors and the class of each array that it returns. numba's function for that imports
#: numba, so this one is linked in its place. The third argument is a hash of the pickle.
UNPICKLE_SOURCE = """
@hws_loads = external global i8
declare i8* @PyBytes_FromStringAndSize(i8*, i64)
declare i8* @PyObject_CallFunctionObjArgs(i8*, ...)
declare void @Py_DecRef(i8*)

define i8* @numba_unpickle(i8* %data, i32 %length, i8* %hash) {
  %size = sext i32 %length to i64
  %bytes = call i8* @PyBytes_FromStringAndSize(i8* %data, i64 %size)
  %failed = icmp eq i8* %bytes, null
  br i1 %failed, label %fail, label %load
load:
  %value = call i8* (i8*, ...) @PyObject_CallFunctionObjArgs(i8* @hws_loads, i8* %bytes, i8* null)
  call void @Py_DecRef(i8* %bytes)
  ret i8* %value
fail:
  ret i8* null
}
"""
_loads = functools.lru_cache(maxsize=1024)(pickle.loads)

_SETTINGS_THAT_LEAVE_CODE_ALONE = ("NUMBA_CACHE_DIR", "NUMBA_NUM_THREADS")
#: How a 64-bit little-endian ELF file starts, and a symbol's name and section in its table.
_ELF = b"\x7fELF\x02\x01"
_ELF_SYMBOL = struct.Struct("<I2xH16x")

#: Linked code is never unloaded, since an array that it made may call it to be freed.
_linked: list[object] = []


class MachineCode(NamedTuple):
    objects: list[bytes]
    #: The symbol of the CPython function.
    wrapper: str
    #: A pickle of the Python objects that the code uses, by the symbol of the environment that holds them. The
    #: wrapper's comes first.
    constants: bytes
    #: A pickle of numba's types of the arguments.
    signature: bytes


def has_usual_settings() -> bool:
    """False if numba is set up in a way that `platform` does not show."""
    config = sys.modules.get("numba.core.config")
    is_changed = config is not None and (config.BOUNDSCHECK or config.DISABLE_JIT or config.OPT != 3)
    return not is_changed and not os.path.exists(".numba_config.yaml")


def platform() -> tuple[object, ...]:
    """All that machine code depends on, apart from the kernel and its arguments."""
    names = [name for name in os.environ if name.startswith("NUMBA_") and name not in _SETTINGS_THAT_LEAVE_CODE_ALONE]
    return _versions_and_processor(), [(name, os.environ[name]) for name in sorted(names)]


def link(code: MachineCode, name: str) -> Callable[..., Any] | None:
    """The function, or None if it uses a symbol that only numba's compiler provides."""
    functions = _runtime()
    # An engine for each function, since symbols from different processes may share a name.
    engine = llvm.create_mcjit_compiler(
        llvm.parse_assembly(""), llvm.Target.from_default_triple().create_target_machine()
    )
    for content in code.objects:
        # LLVM would end the process at a symbol that it cannot find.
        if not content.startswith(_ELF) or not all(map(llvm.address_of_symbol, _undefined_symbols(content))):
            return None
        engine.add_object_file(llvm.ObjectFileRef.from_data(content))
    engine.finalize_object()
    environments = []
    for symbol, constants in pickle.loads(code.constants).items():
        environments.append(functions.Environment({}))
        environments[-1].consts.extend(constants)
        if address := engine.get_global_value_address(symbol):
            ctypes.c_void_p.from_address(address).value = id(environments[-1])
    address = engine.get_function_address(code.wrapper)
    if not address:
        return None
    _linked.append((engine, environments))
    return functions.make_function(sys.modules[__name__], name, "", address, environments[0], ())


def _undefined_symbols(content: bytes) -> Iterator[str]:
    file = llvm.ObjectFileRef.from_data(content)
    tables = {part.name(): part.data() for part in file.sections() if part.name() in (b".symtab", b".strtab")}
    names = tables[b".strtab"]
    for start, section in _ELF_SYMBOL.iter_unpack(tables[b".symtab"]):
        if start and not section:
            yield names[start : names.index(0, start)].decode()


@functools.cache
def _versions_and_processor() -> tuple[object, ...]:
    versions = sys.implementation.cache_tag, np.__version__, llvmlite.__version__
    processor = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return versions, (_numba_folder() / "_version.py").read_bytes(), processor


@functools.cache
def _runtime() -> ModuleType:
    """Gives LLVM the symbols that numba would give it. Returns the extension that makes functions."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    helpers, functions, memory = map(_extension, ("_helperlib", "_dynfunc", "core.runtime._nrt_python"))
    memory.memsys_use_cpython_allocator()
    symbols = {f"numba_{name}": address for name, address in (helpers.c_helpers | functions.c_helpers).items()}
    symbols |= {name if name[0] == "_" else f"NRT_{name}": address for name, address in memory.c_helpers.items()}
    # Compiled code takes these for the objects themselves, where in C they are pointers to them.
    errors = [
        value for value in vars(builtins).values() if isinstance(value, type) and issubclass(value, BaseException)
    ]
    symbols |= {f"PyExc_{error.__name__}": id(error) for error in errors}
    symbols |= {"_Py_NoneStruct": id(None), "hws_loads": id(_loads)}
    for name, address in symbols.items():
        llvm.add_symbol(name, address)
    return functions


def _extension(name: str) -> ModuleType:
    """Python initialises such a module only once, so numba gets the same one if it is imported later."""
    full_name = f"numba.{name}"
    if full_name in sys.modules:
        return sys.modules[full_name]
    folder = _numba_folder().joinpath(*name.split(".")[:-1])
    path = folder / (name.rpartition(".")[2] + importlib.machinery.EXTENSION_SUFFIXES[0])
    spec = importlib.util.spec_from_file_location(full_name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(full_name, None)  # Or a later import would not bind it to its package.
    return module


@functools.cache
def _numba_folder() -> Path:
    spec = importlib.util.find_spec("numba")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'numba'", name="numba")
    return Path(spec.origin).parent
