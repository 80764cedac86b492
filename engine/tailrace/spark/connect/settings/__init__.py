"""A session's settings."""

import os
import re
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from tailrace.datatypes.semantics import Semantics
from tailrace.datatypes.zone import zone_named
from tailrace.errors import QueryError
from tailrace.spark.connect.callback_scope import ScopedDict
from tailrace.spark.connect.settings.rules import (
    MAX_RESULT_SIZE,
    MEMORY_BUDGET,
    SEMANTIC_FLAGS,
    SPARK_3_DEFAULTS,
    SPARK_VERSION,
    SPARKS_DEFAULTS,
    SQL,
    WATERMARK,
    interval_s,
    require_honoured,
    size_bytes,
)
from tailrace.spec.loader import validated_as
from tailrace.spec.manifest import Spec, State

TIME_ZONE = f"{SQL}session.timeZone"
ANSI = f"{SQL}ansi.enabled"
TIME_PARSER = f"{SQL}legacy.timeParserPolicy"
REDACTED = "*********(redacted)"
CHECKPOINTS_ZONE: ContextVar[str | None] = ContextVar("checkpoints_zone", default=None)
"""The time zone of the checkpoint of this request's query. It overrides the machine's."""
_SECRET_IF = "spark.redaction.regex"
_TRANSACTION = "spark.databricks.delta.write.txn"
_JAVA_OPTIONS = "spark.driver.extraJavaOptions"
_LOGIN = re.compile(r"://[^/@\s]*:[^/@\s]*@|;authorization=")
"""Credentials in a URL, which Spark's own pattern misses."""
_CLOUD_KEY = re.compile(
    r"fs\.azure\.(account\.key\b|sas\.)|\.(private\.key|pass|redis\.auth|[Aa]uthorization)$"
)
"""Settings that hold a key, which Spark's own pattern misses too."""
_REFERENCE = re.compile(r"\$\{(?:(\w{1,32}):)?(\S{1,256}?)\}")
_DEFAULTS = SPARKS_DEFAULTS | {
    # The client reads these, to choose how it sends its plans and rows.
    f"{SQL}session.localRelationCacheThreshold": str(64 << 20),
    f"{SQL}session.localRelationSizeLimit": str(1 << 30),
    f"{SQL}session.localRelationChunkSizeRows": "1000000",
    f"{SQL}session.localRelationBatchOfChunksSizeBytes": str(256 << 20),
    f"{SQL}connect.serverStacktrace.enabled": "false",
    "spark.connect.session.planCompression.threshold": "-1",
    "spark.connect.session.planCompression.defaultAlgorithm": "NONE",
    _SECRET_IF: "(?i)secret|password|token|access[.]?key",
    SPARK_VERSION: "4",
}
_DEFAULTS_OF_SPARK_3 = _DEFAULTS | {SQL + name: value for name, value in SPARK_3_DEFAULTS.items()}


def settings_of(spec: Spec) -> dict[str, str]:
    """What a manifest sets for its job."""
    given = {SPARK_VERSION: spec.spark_version} if spec.spark_version != "4" else {}
    if spec.ansi is not None:
        given[ANSI] = str(spec.ansi).lower()
    if spec.time_parser_policy:
        given[TIME_PARSER] = spec.time_parser_policy.upper()
    return given | (spec.python.conf if spec.python else {})


class Settings:
    def __init__(self, given: Mapping[str, str], time_zone: str, *, is_machines: bool) -> None:
        self._given, self._zone, self._is_machines = dict(given), time_zone, is_machines
        # Another query that saw this transaction would take its own write for a repeat.
        self.changed = ScopedDict[str](lambda key: key.startswith(_TRANSACTION))
        self.reset()

    def get(self, key: str) -> str | None:
        defaults = _DEFAULTS_OF_SPARK_3 if self._is_spark_3 else _DEFAULTS
        return self.time_zone if key == TIME_ZONE else self.changed.get(key, defaults.get(key))

    def is_on(self, key: str) -> bool:
        return (self.get(key) or "").lower() == "true"

    def set(self, key: str, value: str) -> None:
        # An environment variable of any name may be a secret.
        is_variable = key.startswith("spark.executorEnv.")
        require_honoured(key, value, REDACTED if is_variable else self.shown(key, value))
        if key == _JAVA_OPTIONS and (zone := _zone_in(value)):
            zone_named(zone)
        self.changed[key] = value.strip() if key in SPARKS_DEFAULTS else value

    def keep(self, key: str) -> None:
        """Makes the current value the one that `reset` restores."""
        self._given[key] = self.changed[key]

    def reset(self, key: str | None = None) -> None:
        """Restores one setting, or all, to the value that the session began with."""
        for name in list(self.changed) if key is None else [key]:
            self.changed.pop(name, None)
        for name, value in self._given.items():
            if key in (None, name):
                self.set(name, value)

    def is_secret(self, key: str, value: str, pattern_key: str = _SECRET_IF) -> bool:
        """As in Spark, a setting is secret if its key or its value matches."""
        pattern = self.get(pattern_key) or ""
        is_login = _LOGIN.search(value) or _CLOUD_KEY.search(key)
        return bool(is_login or re.search(pattern, key) or re.search(pattern, value))

    def shown(self, key: str, value: str) -> str:
        patterns = (_SECRET_IF, f"{SQL}redaction.options.regex")
        return REDACTED if any(self.is_secret(key, value, each) for each in patterns) else value

    def redacted(self, text: str) -> str:
        """The text without secrets, for a plan that is shown."""
        keys = (f"{SQL}redaction.string.regex", "spark.redaction.string.regex")
        pattern = next(filter(None, map(self.get, keys)), None)
        return re.sub(pattern, REDACTED, text) if pattern else text

    def substituted(self, text: str, within: tuple[str, ...] = ()) -> str:
        """SQL, with the settings and variables that it names as `${name}` and `${env:NAME}`."""

        def value(found: re.Match[str]) -> str:
            space, name = found.groups()
            if found[0] in within:
                raise QueryError(f"the setting {name} refers to itself.")
            if space == "system":
                raise QueryError(f"{found[0]} is a property of the JVM. Use a setting.")
            given = os.environ.get(name) if space == "env" else None
            if space in (None, "spark", "sparkconf", "hivevar", "hiveconf"):
                given = self.changed.get(name, "")
            if given is None:
                return found[0]
            return self.substituted(self.shown(name, given), (*within, found[0]))

        return _REFERENCE.sub(value, text) if self.is_on(f"{SQL}variable.substitute") else text

    @property
    def semantics(self) -> Semantics:
        flags: dict[str, Any] = {
            field: self.is_on(SQL + name)
            for name, field in SEMANTIC_FLAGS.items()
            if self.get(SQL + name)
        }
        return Semantics(
            zone=self.time_zone,
            time_parser_policy=(self.get(TIME_PARSER) or "").lower(),
            is_spark_3=self._is_spark_3,
            last_key_wins=(self.get(f"{SQL}mapKeyDedupPolicy") or "").upper() == "LAST_WIN",
            **flags,
        )

    @property
    def _is_spark_3(self) -> bool:
        return self.changed.get(SPARK_VERSION, "").strip().startswith("3")

    @property
    def max_result_bytes(self) -> int:
        """0 means no limit."""
        return size_bytes(self.get(MAX_RESULT_SIZE) or "1g")

    @property
    def idle_every_s(self) -> float:
        return interval_s(self.get(f"{SQL}streaming.noDataProgressEventInterval") or "")

    @property
    def time_zone(self) -> str:
        """The checkpoint's zone, unless the job or its manifest has chosen one."""
        is_chosen = not self._is_machines and self.local_zone == self._zone
        kept = None if is_chosen else CHECKPOINTS_ZONE.get()
        return self.changed.get(TIME_ZONE) or kept or self.local_zone

    @property
    def local_zone(self) -> str:
        """The zone that the JVM would have."""
        return _zone_in(self.changed.get(_JAVA_OPTIONS, "")) or self._zone

    @property
    def watermark(self) -> dict[str, str]:
        """The fields of a manifest's watermark that `withWatermark` has no argument for."""
        return {key.rpartition(".")[2]: value for key in WATERMARK if (value := self.get(key))}

    def state(self, usual: State) -> State:
        if not (budget := self.get(MEMORY_BUDGET)):
            return usual
        return validated_as(State, {"ttl": usual.ttl, "memoryBudget": budget}, MEMORY_BUDGET)


def _zone_in(java_options: str) -> str | None:
    return next(reversed(re.findall(r"""-Duser\.timezone=["']?([^\s"']+)""", java_options)), None)
