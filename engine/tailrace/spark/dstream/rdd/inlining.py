"""Functions such as `lambda p: (p[0], p[1] * 2)` as text: a call costs more than their work."""

import dis
from functools import lru_cache
from types import CodeType, FunctionType


def expression_of(function: object, names: tuple[str, ...]) -> str | None:
    """None unless it only indexes, pairs and does arithmetic on its arguments and constants."""
    return _of_code(function.__code__, names) if isinstance(function, FunctionType) else None


@lru_cache(1024)
def _of_code(code: CodeType, names: tuple[str, ...]) -> str | None:
    if code.co_argcount != len(names) or len(code.co_varnames) != len(names):
        return None
    renamed, stack = dict(zip(code.co_varnames, names, strict=True)), list[str]()
    for step in dis.get_instructions(code):
        match step.opname, step.argval:
            case "RESUME", _:
                pass
            case "LOAD_FAST", name:
                stack.append(renamed[name])
            case "LOAD_FAST_LOAD_FAST", both:
                stack.extend(renamed[name] for name in both)
            case "LOAD_CONST", int() | str() | None as constant:
                stack.append(f"({constant!r})")
            case "BUILD_TUPLE", count if count:
                stack[-count:] = [f"({', '.join(stack[-count:])},)"]
            case "BINARY_SUBSCR", _:
                stack[-2:] = ["{}[{}]".format(*stack[-2:])]
            case "BINARY_OP", _ if step.argrepr in ("+", "-", "*", "/", "//", "%"):
                stack[-2:] = [f"({stack[-2]} {step.argrepr} {stack[-1]})"]
            case "RETURN_VALUE", _:
                return stack[-1]
            case _:
                break
    return None
