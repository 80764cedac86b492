"""From a kernel's Python to LLVM's text.

Unlike Python's, integers have 64 bits, an index is never negative, and `and` and `or` give 0 or 1.
"""

import ast
import inspect
from collections.abc import Callable
from itertools import count, pairwise
from textwrap import dedent
from typing import Any

from tailrace.native import primitives
from tailrace.native.primitives import ELEMENT_BITS, WINDOW

ENTRY = "entry"
_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.BitAnd: "and", ast.BitOr: "or"}
_ARITHMETIC |= {ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "ashr"}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt"}
_COMPARISONS |= {ast.GtE: "sge"}
_RESULT = "{i64, i1}"
_LIKELY = '!prof !{!"branch_weights", i32 100000, i32 1}'


def translate(kernel: Callable[..., int]) -> str:
    """Translates a kernel.

    The entry function takes its arguments as words, with an address and a length for an array. It
    leaves the result in the first word, and returns whether an index was out of range.
    """
    needed, texts = [kernel], []
    for function in needed:
        texts.append(_Function(function, needed).text())
    kinds = [kind for kind, _ in _Function(kernel, needed).parameters()]
    loads = "".join(
        f"%at{n} = getelementptr i64, ptr %frame, i64 {n}\n%word{n} = load {kind}, ptr %at{n}\n"
        for n, kind in enumerate(kinds)
    )
    arguments = ", ".join(f"{kind} %word{n}" for n, kind in enumerate(kinds))
    entry = f"""define i64 @{ENTRY}(ptr %frame) {{
        {loads}%result = call {_RESULT} @{_symbol(kernel)}({arguments})
        %value = extractvalue {_RESULT} %result, 0
        store i64 %value, ptr %frame
        %failed = extractvalue {_RESULT} %result, 1
        %status = zext i1 %failed to i64
        ret i64 %status
    }}"""
    return "\n".join([primitives.LLVM, *texts, entry])


def _symbol(function: Callable[..., Any]) -> str:
    is_primitive = function.__module__ == primitives.__name__
    return function.__name__ if is_primitive else f"{function.__module__}.{function.__name__}"


class _Function:
    def __init__(self, function: Callable[..., int], needed: list[Callable[..., int]]) -> None:
        self._function, self._needed = function, needed
        self._kinds = {n: p.annotation for n, p in inspect.signature(function).parameters.items()}
        self._arrays = {n: ELEMENT_BITS[kind] for n, kind in self._kinds.items() if kind is not int}
        self._variables: dict[str, str] = {}
        self._lines: list[str] = []
        self._loops: list[tuple[str, str]] = []
        self._numbers = count()

    def parameters(self) -> list[tuple[str, str]]:
        return [
            pair
            for name in self._kinds
            for pair in ([("ptr", f"%{name}.data")] if name in self._arrays else [])
            + [("i64", f"%{name}.size" if name in self._arrays else f"%{name}.given")]
        ]

    def text(self) -> str:
        for name in self._kinds:
            if name not in self._arrays:
                self._set(name, f"i64 %{name}.given")
        [definition] = ast.parse(dedent(inspect.getsource(self._function))).body
        assert isinstance(definition, ast.FunctionDef)
        self._run(definition.body)
        parameters = ", ".join(map(" ".join, self.parameters()))
        manner = "noinline" if self._function in primitives.CALLED else "alwaysinline"
        header = f"define internal {_RESULT} @{_symbol(self._function)}({parameters}) {manner} {{"
        variables = [f"%{name}.held = alloca {kind}" for name, kind in self._variables.items()]
        ending = ["br label %fault", "fault:", f"ret {_RESULT} {{i64 0, i1 true}}", "}"]
        return "\n".join([header, *variables, *self._lines, *ending])

    def _run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self._value(value)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, found in zip(targets, list(map(self._value, values)), strict=True):
                    self._assign(target, found)
            case ast.Assign([target], value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target, operator, value):
                self._assign(target, self._value(ast.BinOp(target, operator, value)))
            case ast.Return(ast.expr() as value):
                made = self._new(f"insertvalue {_RESULT} zeroinitializer, {self._value(value)}, 0")
                self._end(f"ret {_RESULT} {made}")
            case ast.If(test, body, otherwise):
                self._choose(test, lambda: self._run(body), lambda: self._run(otherwise))
            case ast.While(test, body, []):
                self._repeat(test, body)
            case ast.For(ast.Name() as place, ast.Call(ast.Name("range"), [stop]), body, []):
                coming, limit = ast.Name(self._label()), ast.Name(self._label())
                self._set(limit.id, self._value(stop))
                self._set(coming.id, "i64 0")
                step = (
                    ast.Assign([place], coming),
                    ast.AugAssign(coming, ast.Add(), ast.Constant(1)),
                )
                self._repeat(ast.Compare(coming, [ast.Lt()], [limit]), [*step, *body])
            case ast.Continue() | ast.Break():
                self._end(f"br label %{self._loops[-1][isinstance(node, ast.Break)]}")
            case _:
                raise self._unknown(node)

    def _choose(self, test: ast.expr, then: Callable[[], None], other: Callable[[], None]) -> None:
        yes, no, after = self._label(), self._label(), self._label()
        self._branch(test, yes, no, yes)
        then()
        self._end(f"br label %{after}", no)
        other()
        self._end(f"br label %{after}", after)

    def _repeat(self, test: ast.expr, body: list[ast.stmt]) -> None:
        again, inside, after = self._label(), self._label(), self._label()
        self._end(f"br label %{again}", again)
        self._branch(test, inside, after, inside)
        self._loops.append((again, after))
        self._run(body)
        self._loops.pop()
        self._end(f"br label %{again}", after)

    def _branch(self, test: ast.expr, yes: str, no: str, following: str) -> None:
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                self._branch(operand, no, yes, following)
            case ast.BoolOp(joint, [*earlier, last]):
                for each in earlier:
                    more = self._label()
                    ways = (more, no) if isinstance(joint, ast.And) else (yes, more)
                    self._branch(each, *ways, more)
                self._branch(last, yes, no, following)
            case ast.Compare(left, operators, others):
                pairs = pairwise(map(self._value, [left, *others]))
                for operator, (one, other) in zip(operators, pairs, strict=True):
                    if type(operator) not in _COMPARISONS:
                        raise self._unknown(test)
                    holds = self._new(f"icmp {_COMPARISONS[type(operator)]} {one}, {_bare(other)}")
                    self._end(f"br i1 {holds}, label %{(more := self._label())}, label %{no}", more)
                self._end(f"br label %{yes}", following)
            case _:
                self._branch(
                    ast.Compare(test, [ast.NotEq()], [ast.Constant(0)]), yes, no, following
                )

    def _value(self, node: ast.expr) -> str:
        """The value as LLVM text, prefixed with its type."""
        match node:
            case ast.Constant(int(number)):
                return f"i64 {int(number)}"
            case ast.Name(name) if name in self._arrays:
                return f"ptr %{name}.data, i64 %{name}.size"
            case ast.Name(name) if kind := self._variables.get(name):
                return f"{kind} {self._new(f'load {kind}, ptr %{name}.held')}"
            case ast.Name(name) if isinstance(known := self._function.__globals__.get(name), int):
                return f"i64 {int(known)}"
            case ast.Subscript(ast.Name(name), index):
                bits = self._arrays[name]
                found = self._new(f"load i{bits}, ptr {self._element(name, index)}, align 1")
                widening = {8: "zext", 32: "sext", 64: "bitcast"}[bits]
                return f"i64 {self._new(f'{widening} i{bits} {found} to i64')}"
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                operands = f"{self._value(left)}, {_bare(self._value(right))}"
                return f"i64 {self._new(f'{_ARITHMETIC[type(operator)]} {operands}')}"
            case ast.UnaryOp(ast.USub(), operand):
                return self._value(ast.BinOp(ast.Constant(0), ast.Sub(), operand))
            case ast.UnaryOp(ast.Invert(), operand):
                return self._value(ast.BinOp(ast.Constant(-1), ast.BitXor(), operand))
            case ast.UnaryOp(ast.Not()) | ast.BoolOp() | ast.Compare():
                return self._value(ast.IfExp(node, ast.Constant(1), ast.Constant(0)))
            case ast.IfExp(test, one, other):
                chosen = ast.Name(self._label())
                self._statement(
                    ast.If(test, [ast.Assign([chosen], one)], [ast.Assign([chosen], other)])
                )
                return self._value(chosen)
            case ast.Call(ast.Name("len"), [ast.Name(name)]) if name in self._arrays:
                return f"i64 %{name}.size"
            case ast.Call(ast.Name("ord"), [ast.Constant(str(letter))]):
                return f"i64 {ord(letter)}"
            case ast.Call(ast.Name(name), arguments, []) if name in self._function.__globals__:
                return self._call(inspect.unwrap(self._function.__globals__[name]), arguments)
        raise self._unknown(node)

    def _call(self, function: Callable[..., Any], arguments: list[ast.expr]) -> str:
        signature = inspect.signature(function)
        # LLVM would not notice a type mismatch, and the function would read outside its arrays.
        for argument, parameter in zip(arguments, signature.parameters.values(), strict=True):
            bits = self._arrays.get(argument.id) if isinstance(argument, ast.Name) else None
            if bits != ELEMENT_BITS.get(parameter.annotation):
                raise self._unknown(argument)
        if function.__module__ != primitives.__name__ and function not in self._needed:
            self._needed.append(function)
        kind = WINDOW if signature.return_annotation is bytes else "i64"
        pair, given = f"{{{kind}, i1}}", ", ".join(map(self._value, arguments))
        result = self._new(f"call {pair} @{_symbol(function)}({given})")
        failed = self._new(f"extractvalue {pair} {result}, 1")
        self._require(self._new(f"xor i1 {failed}, true"))
        return f"{kind} {self._new(f'extractvalue {pair} {result}, 0')}"

    def _assign(self, target: ast.expr, value: str) -> None:
        match target:
            case ast.Name(name) if name not in self._arrays:
                self._set(name, value)
            case ast.Subscript(ast.Name(name), index):
                bits = self._arrays[name]
                narrow = self._new(f"{'trunc' if bits < 64 else 'bitcast'} {value} to i{bits}")
                place = self._element(name, index)
                self._lines.append(f"store i{bits} {narrow}, ptr {place}, align 1")
            case _:
                raise self._unknown(target)

    def _set(self, name: str, value: str) -> None:
        self._variables.setdefault(name, value.rpartition(" ")[0])
        self._lines.append(f"store {value}, ptr %{name}.held")

    def _element(self, array: str, index: ast.expr) -> str:
        place = self._value(index)
        self._require(self._new(f"icmp ult {place}, %{array}.size"))
        return self._new(f"getelementptr i{self._arrays[array]}, ptr %{array}.data, {place}")

    def _require(self, truth: str) -> None:
        good = self._label()
        self._end(f"br i1 {truth}, label %{good}, label %fault, {_LIKELY}", good)

    def _end(self, last: str, following: str = "") -> None:
        """Ends a block, and starts the next."""
        self._lines += last, f"{following or self._label()}:"

    def _new(self, instruction: str) -> str:
        self._lines.append(f"%{(name := self._label())} = {instruction}")
        return f"%{name}"

    def _label(self) -> str:
        return f".{next(self._numbers)}"

    def _unknown(self, node: ast.AST) -> SyntaxError:
        return SyntaxError(f"{self._function.__name__} cannot be compiled at `{ast.unparse(node)}`")


def _bare(value: str) -> str:
    return value.rpartition(" ")[2]
