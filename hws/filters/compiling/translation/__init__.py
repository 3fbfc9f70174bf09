"""`@hws.compiled`: translates a filter's `process` into a loop of machine code over the columns of a batch.

The translator reads the method's source, works out the types that each value can have, and writes LLVM IR. It does
not go through numba, whose integers wrap, whose strings allocate, and whose variables have one type each.

Compiled code does the usual case of each operation itself. For the rest, such as a division by zero, it hands the
operands of that one operation to Python, and so gets Python's own result or Python's own error. The same way leads to
libraries, and to objects that compiled code only holds.

From the top:

    decorator, runner                   add the methods to a class, and drive one instance's code
    program, statements, expressions    the loop over a batch, and the source within it
    sources                             finds the source, and points messages and tracebacks into it
    calls, prelude, kernels             built-in functions and methods, and calls of numba's code
    operators, comparing                operations on any kind, which hand over to:
    numbers, text, arrays, containers   the operations on each
    interpreter                         calls that Python makes, and what is learnt of their results
    emitter, knowledge                  values and control flow; what has been learnt about types
    encoding, decoding, outbox, memory  Python values and batches, to words and back
    collector                           frees garbage, between records and at the end of a loop's round
    kinds                               the types, and their layout as 64-bit words
    ir, routines, lowering, machine     LLVM IR, the routines that it calls, and its compilation and cache
"""
