"""The frame of a window function: ROWS or RANGE, from one bound to another."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.constants import folded
from tailrace.expressions.functions import apply
from tailrace.expressions.functions.window_functions import RUNNING
from tailrace.expressions.time_zones import session_offset
from tailrace.expressions.tree import Expr, WindowCall, call
from tailrace.planner.logical.nodes import SortOrder
from tailrace.sql.resolver import Resolver

_WHOLE = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
_CURRENT = "CURRENT ROW"
_DISTANCE = "$distance"


class Frame(NamedTuple):
    sql: str
    shown: str
    distances: tuple[Expr, ...] = ()
    """The values of the placeholders in `sql`."""

    def filled_in(self, value: Expr) -> Expr:
        """Adds the distances to the arguments of each call that has this frame."""

        def rule(part: Expr) -> Expr | None:
            if not isinstance(part, WindowCall):
                return None
            text = self.sql
            for n in range(len(self.distances)):
                text = text.replace(_DISTANCE, f"${len(part.args) + n}", 1)
            template = part.template.replace(self.sql, text)
            return replace(part, template=template, args=part.args + self.distances)

        return value.rewrite(rule) if self.distances else value


class _Bound(NamedTuple):
    place: float
    """Below zero if it precedes the row."""
    shown: str
    offset: Expr | None = None


def frame_of(spec: exp.WindowSpec | None, order: Sequence[SortOrder], resolver: Resolver) -> Frame:
    if spec is None:
        text = f"RANGE {RUNNING}" if order else _WHOLE
        return Frame(text, text)
    unit, (start, end) = spec.text("kind"), (_bound(spec, w, resolver) for w in ("start", "end"))
    is_whole = (start.shown, end.shown) == ("UNBOUNDED PRECEDING", "UNBOUNDED FOLLOWING")
    if unit == "RANGE" and not (order or is_whole):
        raise QueryError("[DATATYPE_MISMATCH] RANGE needs an ORDER BY in its OVER (...).")
    is_reversed = start.place > end.place and _CURRENT not in (start.shown, end.shown)
    if is_reversed or start.shown == "UNBOUNDED FOLLOWING" or end.shown == "UNBOUNDED PRECEDING":
        raise QueryError(
            f"[DATATYPE_MISMATCH] a frame cannot run from {start.shown} to {end.shown}. Put the "
            "earlier bound first."
        )
    texts, distances = [], []
    for bound, other, outward in ((start, end, -1), (end, start, 1)):
        side = "PRECEDING" if (bound.place or outward) < 0 else "FOLLOWING"
        # DuckDB accepts an empty frame only if both of its bounds are offsets.
        if offset := bound.offset or (other.offset if start.place > end.place else None):
            function, distance = _distance(offset, bound.place, unit, order)
            texts.append(f"{function}({_DISTANCE}) {side}")
            distances.append(distance)
        else:
            texts.append(bound.shown)
    form = f"{unit} BETWEEN {{}} AND {{}}".format
    return Frame(form(*texts), form(start.shown, end.shown), tuple(distances))


def _bound(spec: exp.WindowSpec, which: str, resolver: Resolver) -> _Bound:
    given, side = spec.args.get(which) or _CURRENT, spec.text(f"{which}_side").upper()
    sign = -1 if side == "PRECEDING" else 1
    if given == _CURRENT:
        return _Bound(0, _CURRENT)
    if isinstance(given, str):
        return _Bound(sign * float("inf"), f"UNBOUNDED {side}")
    offset = resolver(given)
    size = folded(call(dt.BIGINT, "$0", offset) if offset.type.is_interval else offset)
    size = folded(cast(offset, dt.DOUBLE)) if size is None or isinstance(size, str) else size
    if not isinstance(size, int | float | Decimal):
        raise QueryError("a frame's bound must be a constant number or interval, and not null.")
    return _Bound(sign * float(size), f"{offset.spelling.shown} {side}", offset)


def _distance(
    offset: Expr, place: float, unit: str, order: Sequence[SortOrder]
) -> tuple[str, Expr]:
    """The bound's distance from the row, and the DuckDB function that makes it fit the key."""
    kind, size = offset.type, "abs($0)" if place else "0"
    plain = call(kind, size, offset)
    if unit == "ROWS" and kind.is_integer:
        return "", call(dt.BIGINT, size, cast(offset, dt.BIGINT))
    if unit == "RANGE" and len(order) == 1:
        key, is_descending, _ = order[0]
        if key.type == dt.TIMESTAMP and kind.is_interval and session_offset() != 0:
            # Days and months are counted in local time.
            moved = apply("-" if (place < 0) != is_descending else "+", key, plain)
            span = "coalesce(abs(epoch_us($0) - epoch_us($1)), 0)"
            return "to_microseconds", call(dt.BIGINT, span, key, moved)
        if key.type.is_datetime and kind.is_interval:
            return "to_microseconds" if kind.kind == dt.DAY_TIME else "to_months", plain
        if key.type == dt.DATE and kind.is_integer:
            return "to_days", plain
        if key.type.is_interval and kind.kind == key.type.kind:
            return "", plain
        if key.type.is_numeric and not kind.is_interval:
            return "", call(key.type, size, cast(offset, key.type))
    raise QueryError(
        f"[DATATYPE_MISMATCH] the bound {offset.spelling.shown} does not fit its frame. ROWS takes "
        "whole numbers. RANGE needs one ORDER BY key: a number, or a time with an INTERVAL."
    )
