"""`@hws.compiled`: translates a filter's `process` into a loop of machine code over the columns of a batch.

The translator reads the method's source, works out the types that each value can have, and writes LLVM IR. It does
not go through numba, whose integers wrap, whose strings allocate, and whose variables have one type each.

Compiled code does the usual case of each operation itself. For the rest, such as a division by zero, it hands the
operands of that one operation to Python, and so gets Python's own result or Python's own error. The same way leads to
libraries, and to objects that compiled code only holds.

docs/reference/translator.md lists the modules, and says how to add to them.
"""

from hws.translator.decorator import compile_instance, compiled
from hws.translator.kernel_files import KernelFile, Stamp

__all__ = ["KernelFile", "Stamp", "compile_instance", "compiled"]
