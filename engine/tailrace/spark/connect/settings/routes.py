"""How a client reads and changes settings: `spark.conf`, and SQL's SET and RESET."""

import re
from datetime import timedelta, timezone

from tailrace.errors import QueryError
from tailrace.spark.connect.protocol import Message
from tailrace.spark.connect.settings import TIME_ZONE, Settings
from tailrace.spark.connect.settings.rules import SPARKS_DEFAULTS, SQL
from tailrace.spec.durations import interval_us

_KEY = r"(?:([\w.:]+)|`([^`]+)`)"
_UNDEFINED = "<undefined>"


def configure(
    settings: Settings, kind: str, asked: Message, *, for_job: bool
) -> dict[str, str | None]:
    """As with Spark's server, secrets read as unset. A job can read them, as in classic Spark."""
    changed = {k: v for k, v in settings.changed.items() if for_job or not settings.is_secret(k, v)}

    def get(key: str) -> str | None:
        return changed.get(key) if key in settings.changed else settings.get(key)

    match kind:
        case "set":
            for pair in asked.pairs:
                settings.set(pair.key, pair.value)
                if for_job and asked.silent:  # It was set on the builder, so RESET keeps it.
                    settings.keep(pair.key)
        case "unset":
            for key in asked.keys:
                settings.changed.pop(key, None)
        case "get" | "get_option":
            found = {key: get(key) for key in asked.keys}
            unset = (key for key in found if found[key] is None and key not in SPARKS_DEFAULTS)
            if kind == "get" and (key := next(unset, None)):
                why = (
                    "is a secret, which is not given out"
                    if key in settings.changed
                    else "is not set"
                )
                raise QueryError(f"[SQL_CONF_NOT_FOUND] The setting {key} {why}.")
            return found
        case "get_with_default":
            return {
                pair.key: changed.get(
                    pair.key, pair.value if pair.HasField("value") else get(pair.key)
                )
                for pair in asked.pairs
            }
        case "get_all":
            prefix = asked.prefix
            return {k.removeprefix(prefix): v for k, v in changed.items() if k.startswith(prefix)}
        case "is_modifiable":
            return {key: str(key.startswith(SQL)).lower() for key in asked.keys}
    return {}


def run_set(settings: Settings, text: str) -> list[tuple[str, str]]:
    """The keys and values that the statement shows. `text` is what follows SET."""
    if found := re.fullmatch(r"TIME\s+ZONE\s+(.+)", text, re.IGNORECASE | re.DOTALL):
        key, value = TIME_ZONE, _zone(settings, found[1])
    elif found := re.fullmatch(rf"{_KEY}\s*=\s*(?:`(.*)`|([^;]*))", text, re.DOTALL):
        key, value = found[1] or found[2], found[3] or found[4] or ""
    elif (found := re.fullmatch(_KEY, text)) or not text:
        keys = [found[1] or found[2]] if found else sorted(settings.changed)
        values = {key: settings.get(key) for key in keys}
        return [(k, _UNDEFINED if v is None else settings.shown(k, v)) for k, v in values.items()]
    else:
        raise QueryError(
            "[INVALID_SET_SYNTAX] only SET, SET key, SET key=value and SET TIME ZONE are "
            "supported. Put backticks around a key with other signs, or a value with a semicolon."
        )
    settings.set(key, value)
    return [(key, value)]


def run_reset(settings: Settings, text: str) -> None:
    if text and not re.fullmatch(_KEY, text):
        raise QueryError("[INVALID_SET_SYNTAX] RESET takes one key, or none.")
    settings.reset(text.strip("`") or None)


def _zone(settings: Settings, written: str) -> str:
    if written.upper() == "LOCAL":
        return settings.local_zone
    if written[0] in "'\"" and written[0] == written[-1]:
        return written[1:-1]
    try:
        offset = timezone(timedelta(microseconds=interval_us(written)))
    except (ValueError, OverflowError):
        raise QueryError(
            "[INVALID_TIMEZONE] SET TIME ZONE takes a name in quotes, LOCAL, or an interval of up "
            "to 18 hours."
        ) from None
    return str(offset).removeprefix("UTC") or "Z"
