"""The manifest's Python functions, as SQL sees them."""

from collections.abc import Sequence
from functools import partial

from tailrace.datatypes import Type
from tailrace.datatypes.ddl import parse_type
from tailrace.errors import QueryError
from tailrace.expressions.tree import Expr
from tailrace.operators.python.declared import DeclaredFunction, FunctionLibrary
from tailrace.planner.logical.python import PythonCall, spelling_of
from tailrace.spec.functions import Function
from tailrace.sql.resolver import UserFunctions


def user_functions(functions: Sequence[Function]) -> UserFunctions:
    library, rules = FunctionLibrary(), {}
    for n, function in enumerate(functions):
        if function.name.lower() in rules:
            raise QueryError(f"spec.functions: two are named {function.name}. Rename one.")
        try:
            result = parse_type(function.returns)
        except QueryError as error:
            raise QueryError(str(error), place=f"spec.functions[{n}].returns") from None
        rules[function.name.lower()] = partial(_called, function, result, library)
    return rules


def _called(spec: Function, result: Type, library: FunctionLibrary, *args: Expr) -> Expr:
    if not args and spec.kind != "plain":
        raise QueryError(f"{spec.name} needs an argument, to know how many rows there are.")
    function = DeclaredFunction(spec.name, tuple(arg.type for arg in args), result, spec, library)
    spelling = spelling_of(spec.name.lower(), args)
    return PythonCall(type=result, args=args, function=function, spelling=spelling)
