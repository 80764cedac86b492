"""A table's `delta.*` properties."""

import re
from collections.abc import Mapping

from tailrace.errors import Refused, excerpt

_UNIT_S = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_UNIT_MS = {unit: s * 1000 for unit, s in _UNIT_S.items()} | {"millisecond": 1, "microsecond": 0}
_SPAN = rf"\s*'?(\d+)'?\s*({'|'.join(_UNIT_MS)})s?"
_SIZE = re.compile(r"(\d+)\s*([kmgt]?)b?")


def is_on(settings: Mapping[str, str], name: str, *, default: bool = False) -> bool:
    return str(settings.get(name, default)).lower() in ("true", "auto")


def duration_ms(settings: Mapping[str, str], name: str, default: str) -> int:
    text = settings.get(name, default).strip().lower().removeprefix("interval")
    if not re.fullmatch(f"(?:{_SPAN})+", text):
        raise _invalid(settings, name, "'interval 7 days'")
    return sum(int(number) * _UNIT_MS[unit] for number, unit in re.findall(_SPAN, text))


def size_bytes(settings: Mapping[str, str], name: str, default: int) -> int:
    found = _SIZE.fullmatch(settings.get(name, str(default)).strip().lower())
    if not found or not int(found[1]):
        raise _invalid(settings, name, "'128mb'")
    return int(found[1]) << 10 * " kmgt".index(found[2] or " ")


def file_retention_ms(settings: Mapping[str, str]) -> int:
    return duration_ms(settings, "delta.deletedFileRetentionDuration", "1 week")


def _invalid(settings: Mapping[str, str], name: str, example: str) -> Refused:
    return Refused(
        f"The Delta table's property {name} is {excerpt(settings[name])}. Set it to a value such "
        f"as {example}."
    )
