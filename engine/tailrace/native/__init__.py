"""Loops over bytes, written in a small part of Python and run as machine code.

A kernel knows 64-bit integers, flat arrays and the functions in `primitives`. Every index is
checked, so a mistake raises IndexError, as it would in Python.
"""

import ctypes
import inspect
import threading
from collections import Counter
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec

import pyarrow as pa

from tailrace.native.primitives import ELEMENT_BITS
from tailrace.native.translation import ENTRY, translate

WORTH_COMPILING_BYTES = 1 << 20
_bytes_seen: Counter[Callable[..., int]] = Counter()
_Arguments = ParamSpec("_Arguments")
_COMPILING = threading.Lock()
# LLVM's usual passes take five times as long, and give no faster code.
_TIDYING = ["instruction_combine", "simplify_cfg"]
_PASSES = ["sroa", "simplify_cfg", "always_inliner", "sroa", *_TIDYING, "jump_threading", *_TIDYING]
_PASSES += ["global_dead_code_eliminate"]
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


def kernel(function: Callable[_Arguments, int]) -> Callable[_Arguments, int]:
    """It is compiled at its first call, and runs without the interpreter's lock."""
    kinds = [each.annotation for each in inspect.signature(function).parameters.values()]
    widths = [0 if kind is int else ELEMENT_BITS[kind] // 8 for kind in kinds]
    frame_type = ctypes.c_int64 * (len(widths) + sum(map(bool, widths)))
    compiled: list[Callable[[Any], int]] = []

    @wraps(function)
    def run(*arguments: _Arguments.args, **_: _Arguments.kwargs) -> int:
        if not compiled:
            with _COMPILING:
                compiled.append(_compile(function)[0])
        words: list[Any] = []
        for argument, width in zip(arguments, widths, strict=True):
            if width:
                buffer = pa.py_buffer(argument)
                words += buffer.address, buffer.size // width
            else:
                words.append(argument)
        if compiled[0](frame := frame_type(*words)):
            raise IndexError(f"{function.__name__} reached outside an array")
        return int(frame[0])

    return run


def is_worth_compiling(compiled: Callable[..., int], more_bytes: int) -> bool:
    """Whether this process has had enough input for the kernel, counting this much more."""
    _bytes_seen[compiled] += more_bytes
    return _bytes_seen[compiled] >= WORTH_COMPILING_BYTES


def run_loop(loop: Callable[..., int], cost_bytes: int, *arguments: Any) -> int:
    """Python itself runs the kernel until that is worth compiling, so it must mean the same in
    both. Each NumPy array must have elements of the width that the kernel takes."""
    if is_worth_compiling(loop, cost_bytes):
        return loop(*arguments)
    flat = (each.reshape(-1).data if hasattr(each, "reshape") else each for each in arguments)
    return int(inspect.unwrap(loop)(*flat))


@cache
def _compile(function: Callable[..., int]) -> tuple[Callable[[Any], int], object]:
    """Returns the function and its LLVM engine, which must stay referenced."""
    # Imported late. It takes tens of megabytes, and small inputs never need it.
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), jit=True
    )
    module = llvm.parse_assembly(translate(function))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return _SIGNATURE(engine.get_function_address(ENTRY)), engine
