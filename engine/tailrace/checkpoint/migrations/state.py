"""The JSON of a `StateSchema`, from the English in which formats 1 and 2 described state."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from pydantic import TypeAdapter

from tailrace import datatypes as dt
from tailrace.checkpoint.migrations.text import (
    call_parts,
    first_columns,
    is_abridged,
    term_of,
    type_of,
)

Json = dict[str, Any]

_PARSED = "parsed_from_text"
_TYPES = TypeAdapter[dt.Type | None](dt.Type | None)
_WINDOW = dt.struct_of(dt.Field(name, dt.TIMESTAMP) for name in ("start", "end"))
_KINDS = {
    "an aggregate": "aggregate",
    "a session aggregate": "sessions",
    "a deduplication": "deduplication",
    "a DISTINCT": "distinct_values",
    "a window function": "ranking",
    "a LIMIT": "row_limit",
    "a window": "rdd_window",
    "a window with an inverse function": "rdd_inverse_window",
    "its totals": "rdd_window_totals",
}
_DSTREAM_OPTIONS = {
    "length_ms": r"^(\d+) ms",
    "slide_ms": r"sliding by (\d+) ms",
    "centres": r"(\d+) centres",
    "features": r"(\d+) features",
}
_USUAL_RESULTS = {
    "first": ["first({0})"],
    "last": ["last({0})"],
    "first_not_null": ["first({0}, true)"],
    "last_not_null": ["last({0}, true)"],
    "min_by": ["min({0})", "min_by({all})"],
    "max_by": ["max({0})", "max_by({all})"],
    "hyperloglog": ["approx_count_distinct({0})"],
    "moments": ["variance({0})", "stddev({0})"],
    "higher_moments": ["skewness({0})", "kurtosis({0})"],
    "quantile_summary": ["percentile_approx({0}, 0.5, {1})"],
    "histogram": ["histogram_numeric({all})"],
    "tally": ["mode({0})"],
    "frequent_items": ["approx_top_k({0}, 5, {1})"],
}
"""What a query is likely to have computed from a stored value."""
_FILTER = " FILTER (WHERE "
_CONSTANT = re.compile(r"true|false|[\d.']+|array\([\d.', ]+\)")
_MAX_ARGUMENTS = 3
_LONG_CHARS = 250


def schema_of(
    shapes: list[Json], *, names: Mapping[str, str], lags_ms: list[int] | None, is_dstream: bool
) -> Json:
    """`names` maps the description of each of the query's columns to its alias."""
    operators = [_dstream(each) if is_dstream else _operator(each, names) for each in shapes]
    seen = Counter[str]()
    for operator, lag_ms in zip(operators, lags_ms or list(_most_lags(operators)), strict=True):
        seen[kind := operator["kind"]] += 1
        operator |= {"id": f"{kind}_{seen[kind]}" if seen[kind] > 1 else kind, "lag_ms": lag_ms}
    return {"operators": operators, _PARSED: True}


def comparable(wanted: Json, saved: Json, positions: Sequence[int]) -> Json:
    """A query's schema, ready to be compared with the saved one. A parsed term has less structure
    than the planner's, so the query's terms go through the same parser."""
    if not saved.get(_PARSED):
        return wanted
    types, operators = wanted.get("source_types", {}), []
    olds = dict(enumerate(saved["operators"][n] for n in positions))
    for n, operator in enumerate(wanted.get("operators", [])):
        reparsed = {}
        for part in ("keys", "values", "conditions"):
            old = dict(enumerate(olds.get(n, {}).get(part, [])))
            columns = enumerate(operator.get(part, []))
            reparsed[part] = [_reparsed(column, old.get(k), types) for k, column in columns]
        operators.append(operator | reparsed)
    return {"operators": operators}


def _reparsed(column: Json, old: Json | None, source_types: Mapping[str, str]) -> Json:
    text, kind = column["term"]["text"], _TYPES.validate_python(column["type"])
    new = _column(f"{text} as {kind}") if kind and not _is_window(text, kind) else _column(text)
    new["role"] = column.get("role", "")
    if "function" in column:
        new |= _call(text, source_types)
    if old and _has_gained_places(old, new):
        return new | {"type": old["type"]}
    if old and _is_respelled(column["term"]) and _begin_alike(old["term"]["text"], text):
        return new | {"term": old["term"]}
    return new


def _is_respelled(term: Json) -> bool:
    """Whether 0.2.0 may have spelled the term differently, which changes a long text's hash."""
    if term["op"] == "literal":
        return bool(re.match(r"-|interval ", term.get("value", "")))
    args = term.get("args", [])
    casts_literal = term["op"] == "cast" and args[0]["op"] == "literal"
    return casts_literal or term["op"] == "subquery" or any(map(_is_respelled, args))


def _begin_alike(old: str, new: str) -> bool:
    pairs = zip(first_columns(old), first_columns(new), strict=False)
    is_cut = any(map(is_abridged, (old, new)))
    are_long = all(is_abridged(text) or len(text) > _LONG_CHARS for text in (old, new))
    return is_cut and are_long and all(a == b for a, b in pairs)


def _has_gained_places(old: Json, new: Json) -> bool:
    """0.2.0 took a cast of a literal for the literal, which gave decimals too few places."""
    text, kinds = old["term"]["text"], [str(_TYPES.validate_python(c["type"])) for c in (old, new)]
    if text != new["term"]["text"] or not re.search(r"CAST\(-?\d+ AS ", text) or "map<" in kinds[0]:
        return False
    frames = [re.sub(r"decimal\(\d+,\d+\)", "decimal", kind) for kind in kinds]
    scales = [list(map(int, re.findall(r"decimal\(\d+,(\d+)", kind))) for kind in kinds]
    return frames[0] == frames[1] and scales[1] > scales[0]


def _call(text: str, source_types: Mapping[str, str]) -> Json:
    """The types of an aggregate's arguments were not recorded. Those of its casts, or else of the
    columns that it reads, stand in for them."""
    if targets := re.findall(r" AS ([A-Z]\w*(?:\([\d,]+\))?)", text):
        arguments = [_typed(text, type_of(target.lower())) for target in targets]
    else:
        names = term_of(text).columns()
        arguments = [_typed(name, type_of(source_types.get(name, ""))) for name in names]
    return {"function": text.partition("(")[0], "arguments": arguments}


def _operator(shape: Json, names: Mapping[str, str]) -> Json:
    title, values = shape["kind"], shape["values"]
    keys = [_column(key, names) for key in shape["keys"]]
    if side := re.fullmatch(r"the (left|right) side of (\w+) JOIN", title):
        return {"kind": f"join_{side[1]}", "keys": keys, **_join(side[2], values, names)}
    operator: Json = {"kind": (kind := _KINDS.get(title)), "keys": keys}
    if kind in ("aggregate", "sessions"):
        expires = any(key["role"] for key in keys)
        return operator | _aggregate(values, names) | {"expires": expires}
    if kind in ("deduplication", "distinct_values"):
        options = {"within_watermark": True} if "delay" in "".join(values) else {}
        return operator | {"expires": bool(values), "options": options}
    if kind == "ranking":
        return operator | _ranking(values, names) | {"expires": True}
    if kind:
        return operator
    if not values:
        return {"kind": "function_groups", "options": {"function": title}}
    return operator | {
        "kind": "function_state",
        "values": [_column(f"state as {each}") for each in values[:-1]],
        "options": {"function": title, "timers": values[-1].removeprefix("timers: ")},
    }


def _join(kind: str, entries: list[str], names: Mapping[str, str]) -> Json:
    values, times, compared, options = [], [], set(), dict[str, object](join=kind)
    for entry in entries:
        if entry.startswith("compared by "):
            compared.add(entry.removeprefix("compared by "))
        elif kept := re.fullmatch(r"(.*) for (-?\d+) ms", entry, re.DOTALL):
            times.append(_column(kept[1]) | {"role": "event time"})
            options["retention_ms"] = int(kept[2])
        else:
            values.append(_column(entry, names))
    columns = sorted(map(_column, compared), key=lambda column: column["term"]["text"])
    conditions = times + [column | {"role": "compared"} for column in columns]
    return {"values": values, "conditions": conditions, "options": options, "expires": bool(times)}


def _ranking(entries: list[str], names: Mapping[str, str]) -> Json:
    values, conditions, options = [], list[Json](), {}
    for entry in entries:
        if top := re.fullmatch(r"the top (-?\d+) by (.*)", entry, re.DOTALL):
            options["top"] = int(top[1])
            conditions.append(_typed(top[2], None) | {"role": "rank"})
        elif conditions:
            described, descending, nulls_first = entry.rsplit(" ", 2)
            direction = "descending" if descending == "True" else "ascending"
            nulls = "first" if nulls_first == "True" else "last"
            conditions.append(_column(described) | {"role": f"{direction}, nulls {nulls}"})
        else:
            values.append(_column(entry, names))
    return {"values": values, "conditions": conditions, "options": options}


def _aggregate(entries: list[str], names: Mapping[str, str]) -> Json:
    types = {text: kind for text, _, kind in (each.rpartition(" as ") for each in names)}
    values = [_column(entry, names) for entry in entries]
    for value in values:
        value |= _call(value["term"]["text"], types)
    return {"values": values, "results": list(_possible_results(values, names, types))}


def _possible_results(
    values: list[Json], names: Mapping[str, str], types: Mapping[str, str]
) -> Iterator[Json]:
    """Each call comes with every likely type of an argument whose type was not recorded. `inspect`
    shows the first that can be computed from the values."""
    aliases = {described.rpartition(" as ")[0]: alias for described, alias in names.items()}
    usual = _USUAL_RESULTS if names else _USUAL_RESULTS | {"sum": ["avg({0})"]}
    texts, related = list(aliases), defaultdict[str, list[dt.Type]](list)
    for value in values:
        call, word, test = value["term"]["text"].partition(_FILTER)
        function, args = call_parts(call)
        forms = usual.get(function, ())
        texts += (form.format(*args, "", "", all=", ".join(args)) + word + test for form in forms)
        if kind := _TYPES.validate_python(value["type"]):
            for arg in args:
                related[arg] += _within(kind)
    for text in dict.fromkeys(texts):
        call, _, test = text.partition(_FILTER)
        function, args = call_parts(call)
        if not 0 < len(args) <= _MAX_ARGUMENTS or args[0] not in related:
            continue
        result = _typed(text, None) | {"name": aliases.get(text, ""), "function": function}
        result["filter"] = _typed(test[:-1], dt.BOOLEAN) if test else None
        guesses = dict.fromkeys([dt.DOUBLE, *related[args[0]]])
        choices = (
            [type_of(types.get(arg, ""))] if arg in types or _CONSTANT.fullmatch(arg) else guesses
            for arg in args
        )
        for kinds in product(*choices):
            yield result | {"arguments": list(map(_typed, args, kinds))}


def _within(kind: dt.Type) -> Iterator[dt.Type]:
    if kind.kind == "decimal" and kind.precision > 10:
        yield dt.decimal(kind.precision - 10, kind.scale)  # What a sum of this type adds up.
    yield kind
    for field in kind.fields:
        yield from _within(field.type)


def _dstream(shape: Json) -> Json:
    title, details = shape["kind"], " ".join(shape["values"])
    found = ((name, re.search(pattern, details)) for name, pattern in _DSTREAM_OPTIONS.items())
    options = {name: int(number[1]) for name, number in found if number}
    if title in _KINDS:
        return {"kind": _KINDS[title], "options": options}
    return {"kind": "model" if options else "rdd_keyed", "options": {"function": title, **options}}


def _most_lags(operators: list[Json]) -> Iterator[int]:
    """An upper bound for each operator's unrecorded watermark lag, so that no live row expires."""
    below = join = 0
    for operator in operators:
        yield below
        join = max(join, operator.get("options", {}).get("retention_ms", 0))
        if operator["kind"] == "join_right":
            below, join = below + join, 0


def _column(entry: str, names: Mapping[str, str] = {}) -> Json:
    described = entry.removesuffix(" (event time)")
    text, _, type_text = described.rpartition(" as ")
    if text and (kind := type_of(type_text)):
        column = _typed(text, kind)
    else:  # A window was written with no type.
        column = _typed(described, _WINDOW if _is_window(described, _WINDOW) else None)
    role = "event time" if described != entry else ""
    return column | {"role": role, "name": names.get(described, "")}


def _is_window(text: str, kind: dt.Type) -> bool:
    return text.startswith(("window(", "session_window(")) and kind.is_nested


def _typed(text: str, kind: dt.Type | None) -> Json:
    stored = _TYPES.dump_python(kind, mode="json", exclude_defaults=True)
    return {"term": term_of(text).to_json(), "type": stored}
