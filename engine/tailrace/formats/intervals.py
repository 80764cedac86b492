"""Intervals to and from text, as in INTERVAL '1 02:03:04.5' DAY TO SECOND."""

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.datatypes import DAY_TIME, DAY_US, INTERVAL_UNITS, SECOND_US, YEAR_MONTH, Type
from tailrace.formats.time_formatter import padded
from tailrace.spec.durations import UNITS_US

_SEPARATORS = {"month": "-", "hour": " ", "minute": ":", "second": ":"}
_BLANKS = "".join(map(chr, [*range(33), 127]))
_AMOUNT = re.compile(r"\s*([+-]?\s*[0-9]{0,19}\.?[0-9]{1,9})\s*([a-z]+?)s?(?![a-z])\s*")
_UNIT_SIZES = UNITS_US | INTERVAL_UNITS[YEAR_MONTH]


def write(kind: Type, values: pa.Array) -> pa.Array:
    numbers = np.asarray(values.cast(pa.int64()).fill_null(0))
    rest = abs(numbers).astype(np.uint64)
    parts = [pc.if_else(pc.less(values, 0), "INTERVAL '-", "INTERVAL '")]
    for unit in kind.units:
        count, rest = np.divmod(rest, INTERVAL_UNITS[kind.kind][unit])
        width = 2 if unit in ("hour", "minute", "second") else 1
        parts += [_SEPARATORS[unit] if len(parts) > 1 else "", padded(count, width)]
    if kind.precision == SECOND_US:
        parts += [pc.if_else(rest > 0, ".", ""), pc.ascii_rtrim(padded(rest, 6), "0")]
    return pc.binary_join_element_wise(*parts, "' " + str(kind).upper().partition(" ")[2], "")


def read(kind: Type, text: str, sign: int = 1) -> int | None:
    """Either the whole literal, or what is between its quotes."""
    fields = str(kind).partition(" ")[2].replace(" ", r"\s+")
    text = text.strip(_BLANKS)
    if whole := re.fullmatch(rf"interval\s+([+-]?)'(.*)'\s+{fields}", text, re.IGNORECASE):
        text, sign = whole[2], -sign if whole[1] == "-" else sign
    grammar = r"([+-]?)(\d{1,13})" + "".join(rf"{_SEPARATORS[u]}(\d\d?)" for u in kind.units[1:])
    grammar += r"(?:\.(\d{1,9}))?" if kind.precision == SECOND_US else "()"
    if not (match := re.fullmatch(grammar, text, re.ASCII)):
        return None
    minus, *counts, fraction = match.groups("")
    sizes = [INTERVAL_UNITS[kind.kind][unit] for unit in kind.units]
    amounts = [int(count) * size for count, size in zip(counts, sizes, strict=True)]
    if any(amount >= larger for amount, larger in zip(amounts[1:], sizes, strict=False)):
        return None
    total = (sum(amounts) + int(fraction[:6].ljust(6, "0"))) * (-sign if minus == "-" else sign)
    return total if fits(kind, total) else None


def parse_units(text: str) -> list[tuple[str, int]]:
    """Each unit in text such as `1 day 2 hours`, with its months or microseconds. None are given
    for other text."""
    text = text.lower().strip().removeprefix("interval")
    found = [] if _AMOUNT.sub("", text) else _AMOUNT.findall(text)
    if any(unit not in _UNIT_SIZES or ("." in n and unit != "second") for n, unit in found):
        return []
    return [(unit, int(Decimal("".join(n.split())) * _UNIT_SIZES[unit])) for n, unit in found]


def read_calendar(text: str) -> tuple[int, int, int] | None:
    """Months, days and microseconds."""
    found = parse_units(text)
    months = sum(size for unit, size in found if unit in ("year", "month"))
    days = sum(size // DAY_US for unit, size in found if unit in ("week", "day"))
    micros = sum(size for _, size in found) - months - days * DAY_US
    is_small = {months >> 31, days >> 31, micros >> 63} <= {0, -1}
    return (months, days, micros) if found and is_small else None


def fits(kind: Type, value: int) -> bool:
    return value >> (63 if kind.kind == DAY_TIME else 31) in (0, -1)
