"""Turns LLVM IR into functions that Python can call.

The machine code is cached under a digest of the IR, which holds all that it depends on. A warm start therefore still
translates the filter, in a few milliseconds, and can never load stale code.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from hws.translator import routines
from hws.translator.ir import C_FUNCTIONS, Code, Module
from hws.translator.kernel_files import KernelFile
from hws.translator.lowering import add_routines

#: Every function takes four words. It keeps the interpreter's lock, since it may use Python's C API.
_FUNCTION = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 5)
#: Random tests switch this off for most programs, which LLVM then compiles in a tenth of the time.
OPTIMISES = True


def load(module: Module, source: Path, name: str) -> Callable[[str], Callable[..., int]]:
    """Gives a function that finds the module's functions by name. The cache file lies near `source`."""
    add_routines(module)
    text = module.text()
    variant = repr((hashlib.sha256(text.encode()).hexdigest(), _processor(), llvmlite.__version__, OPTIMISES))
    file = KernelFile(source, name, variant, variant.encode())
    if (machine_code := file.read()) is None:
        with file.turn():
            if (machine_code := file.read()) is None:
                file.write(machine_code := _compile(text))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()

    def find(symbol: str) -> Callable[..., int]:
        function: Any = _FUNCTION(engine.get_function_address(symbol))
        function.engine = engine  # The code is unloaded with the last of its functions.
        return function

    return find


@functools.cache
def callable_routine(routine: Callable[..., int]) -> Callable[..., int]:
    code = Code(Module(), "run", 4)
    code.finish([code.call(routine, *code.parameters[: routine.__code__.co_argcount])])
    return load(code.module, Path(routines.__file__), routine.__name__)("run")


def _compile(text: str) -> bytes:
    # LLVM's global context would keep every constant and type until the process ends.
    machine, module = _target_machine(), llvm.parse_assembly(text, llvm.create_context())
    with module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        if OPTIMISES:
            options = llvm.create_pipeline_tuning_options(speed_level=2)
            options.loop_unrolling = False
            builder = llvm.create_pass_builder(machine, options)
            builder.getModulePassManager().run(module, builder)
        return machine.emit_object(module)


@functools.cache
def _processor() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in C_FUNCTIONS:
        if name.startswith("Py"):
            llvm.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _target_machine() -> Any:
    triple, name, features = _processor()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(name, features, opt=2 * OPTIMISES, codemodel="jitdefault", jit=True)
