"""The options of a read or a write. One that would change results is never ignored."""

import re
from collections.abc import Mapping
from typing import Any

from tailrace.errors import QueryError, excerpt
from tailrace.monitor.listener import log

_PACKAGE = re.compile(
    r"^(com\.databricks\.spark|org\.apache\.spark\.sql)\.(?=(avro|csv|json|orc|parquet|xml)$)"
)
_OF_ANY_SINK = ("asyncProgressTrackingEnabled", "asyncProgressTrackingCheckpointIntervalMs")
"""These options only tune Spark, so they are accepted with no effect."""


def short_name(format_name: str) -> str:
    """Older jobs name a format by its package."""
    return _PACKAGE.sub("", format_name)


class Options:
    def __init__(
        self, format_name: str, given: Mapping[str, str], of_table: Mapping[str, str] = {}
    ) -> None:
        """A table's own options are for reading and for writing, so some may go unused."""
        self.format_name, self._of_table = short_name(format_name), list(of_table)
        pairs = [*of_table.items(), *given.items()]
        self._left = {name.lower(): (name, value) for name, value in pairs}

    def take(self, *names: str) -> str | None:
        """Takes the value of the first of these options that is set."""
        found = [self._left.pop(name.lower()) for name in names if name.lower() in self._left]
        return found[0][1] if found else None

    def peek(self, name: str) -> str | None:
        return self._left.get(name.lower(), (name, None))[1]

    def need(self, *names: str) -> str:
        if (value := self.take(*names)) is None:
            raise QueryError(f"{self.format_name} needs the option {names[0]}.")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        value = (self.take(name) or str(default)).lower()
        if value not in ("true", "false"):
            raise QueryError(f"the option {name} must be true or false, not {excerpt(value)}.")
        return value == "true"

    def same(self, *names: str, **renamed: str) -> dict[str, Any]:
        """The given options as manifest fields. `renamed` maps a field to its option."""
        fields = {name: name for name in names} | renamed
        return {f: value for f, name in fields.items() if (value := self.take(name)) is not None}

    def take_prefixed(self, prefix: str) -> dict[str, str]:
        names = [name for name in self._left if name.startswith(prefix)]
        return {name.removeprefix(prefix): self._left.pop(name)[1] for name in names}

    def take_all(self) -> dict[str, str]:
        left, self._left = self._left, {}
        return dict(left.values())

    def only(self, **honoured: str | tuple[str, ...]) -> None:
        """Refuses any of these options that is set to another value."""
        for name, values in honoured.items():
            allowed = [values] if isinstance(values, str) else list(values)
            value = self.take(name)
            if value is not None and value.lower() not in map(str.lower, allowed):
                advice = f", or set it to {' or '.join(map(repr, allowed))}" if allowed else ""
                raise QueryError(
                    f"the option {name} of {self.format_name} would change results, and is not "
                    f"honoured. Remove it{advice}."
                )

    def refuse(self, *names: str) -> None:
        self.only(**dict.fromkeys(names, ()))

    def refuse_prefixed(self, *prefixes: str) -> None:
        self.refuse(*(name for key, (name, _) in self._left.items() if key.startswith(prefixes)))

    def finish(self, warned: set[str]) -> None:
        """Spark ignores an unknown option, so it gets a warning and not an error."""
        if name := next((own for key, (own, _) in self._left.items() if key[:3] == "fs."), None):
            raise QueryError(f"{name} is not honoured as an option. Set it with spark.conf.set.")
        self.take(*_OF_ANY_SINK, *self._of_table)
        for name in self.take_all():
            warn_once(warned, f"{self.format_name} has no option {excerpt(name)}. It is ignored.")


def warn_once(warned: set[str], message: str) -> None:
    if message not in warned:
        warned.add(message)
        log.warning("%s", message)
