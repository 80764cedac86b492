"""Sketches of ranks and quantiles: kll_."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace import datatypes as dt
from tailrace.datatypes import BIGINT, BINARY, DOUBLE, FLOAT, Type
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import coerce, require
from tailrace.expressions.functions.aggregates import whole_number
from tailrace.expressions.functions.registry import function
from tailrace.expressions.functions.sketch_base import of_sketch, sketch_aggregate, sketch_of
from tailrace.expressions.tree import Expr, literal
from tailrace.formats.numbers import java_text
from tailrace.formats.sketches import kll


def _built(_layout: str, k: int, values: NDArray[Any]) -> bytes:
    return kll.write(kll.of_values(k, values))


def _merged(layout: str, k: int | None, sketches: Sequence[bytes]) -> bytes:
    parts = [kll.read(layout, data) for data in sketches]
    return kll.write(kll.merged(k or parts[0].k, parts))


def _pair(layout: str, *pair: bytes) -> bytes:
    return _merged(layout, None, pair)


def _count(layout: str, data: bytes) -> int:
    return kll.read(layout, data).count


def _summary(layout: str, title: str, data: bytes) -> str:
    return kll.summary(title, str if title == "Longs" else java_text, data, kll.read(layout, data))


def _numbers(given: Any) -> Any:
    return [number or 0 for number in given] if isinstance(given, list) else given


def _quantiles(layout: str, data: bytes, given: Any) -> Any:
    shares = np.array(_numbers(given), float)
    if not np.all((shares >= 0) & (shares <= 1)):
        raise QueryError("[KLL_SKETCH_INVALID_QUANTILE_RANGE] A rank must be from 0.0 to 1.0.")
    return kll.quantiles(kll.read(layout, data), shares)


def _ranks(layout: str, data: bytes, given: Any) -> Any:
    return kll.ranks(kll.read(layout, data), np.array(_numbers(given), layout))


def _register(kind: Type, layout: str, title: str, *taken: str) -> None:
    def aggregate(name: str, item: Expr, build: Any, k: int | None) -> Expr:
        empty = _built(layout, k or kll.USUAL_K, np.zeros(0, layout))
        of = [item, literal(k)]
        return sketch_aggregate(f"{name}_{kind}", item, build, _merged, (layout, k), of, empty)

    def size(k: Expr | None) -> int | None:
        return whole_number(require(k, "int"), "k", kll.LEAST_K, kll.MOST_K) if k else None

    def look_up(scalar: Any, sketch: Expr, given: Expr, takes: Type, result: Type) -> Expr:
        if given.type.kind == "array":
            takes, result = dt.array_of(takes), dt.array_of(result)
        return of_sketch(result, scalar, sketch, coerce(given, takes), given=(layout,))

    rules = {
        "sketch_agg": lambda value, k=None: aggregate(
            "kll", cast(require(value, "void", *taken), kind), _built, size(k) or kll.USUAL_K
        ),
        "merge_agg": lambda s, k=None: aggregate("kll_merge", sketch_of(s), None, size(k)),
        "sketch_merge": lambda a, b: of_sketch(BINARY, _pair, a, sketch_of(b), given=(layout,)),
        "sketch_get_n": lambda s: of_sketch(BIGINT, _count, s, given=(layout,)),
        "sketch_to_string": lambda s: of_sketch(dt.STRING, _summary, s, given=(layout, title)),
        "sketch_get_quantile": lambda s, rank: look_up(_quantiles, s, rank, DOUBLE, kind),
        "sketch_get_rank": lambda s, value: look_up(_ranks, s, value, kind, DOUBLE),
    }
    for name, rule in rules.items():
        function(f"kll_{name}_{kind}")(rule)  # type: ignore[type-var]


_register(BIGINT, "<i8", "Longs", *dt.INTEGER_BITS)
_register(FLOAT, "<f4", "Floats", "float")
_register(DOUBLE, "<f8", "Doubles", "float", "double")
