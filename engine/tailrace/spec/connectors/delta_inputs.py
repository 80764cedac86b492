"""Delta Lake as a source and a static table."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tailrace.spec import cel
from tailrace.spec.connectors.options import SourceOptions
from tailrace.spec.fields import Instant, Location, lower

Version = Annotated[int, Field(ge=0)]


def _version_or(word: str) -> BeforeValidator:
    def checked(value: object) -> object:
        if not re.fullmatch(rf"[0-9]{{1,18}}|{word}", text := lower(str(value))):
            raise ValueError(f"must be a version's number, or {word}.")
        return text if text == word else int(text)

    return BeforeValidator(checked)


def _regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}.") from None
    return pattern


Allowance = Annotated[int | Literal["always"], _version_or("always")]


class DeltaInput(SourceOptions):
    is_table_format = True
    crd_fields = {"path": cel.PATH}
    crd_rules = cel.location("path")

    path: Location
    """The table's folder."""
    read_change_feed: bool = False
    """Read the change data feed, which adds the columns `_change_type`, `_commit_version` and
    `_commit_timestamp`."""
    starting_timestamp: Instant | None = None
    """Begin with the first version that was committed at or after this time. Without an offset, it
    is in UTC."""

    @classmethod
    def has_own_schema(cls, format_name: str) -> bool:
        return True

    def location(self) -> str:
        return self.path

    def _at_most_one(self, *names: str) -> None:
        fields = type(self).model_fields
        given = [fields[name].alias for name in names if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"takes {given[0]} or {given[1]}, not both.")


class DeltaSource(DeltaInput):
    starting_version: Annotated[int | Literal["latest"], _version_or("latest")] | None = None
    """Begin with the changes of this version, or with `latest` after the newest. By default, a new
    query first reads all that the table has."""
    max_files_per_trigger: int | None = Field(default=None, ge=1)
    """The most files in one batch. Batches are capped by size with or without it."""
    max_bytes_per_trigger: int | None = Field(default=None, ge=1)
    """A batch takes no further file once it has this many bytes, as stored."""
    skip_change_commits: bool = False
    """Pass over each version that updates or deletes rows, instead of stopping."""
    ignore_deletes: bool = False
    """Pass over each version that only removes whole files, such as a partition's."""
    ignore_changes: bool = False
    """Read the files that an update or delete has rewritten. Their unchanged rows come again."""
    exclude_regex: Annotated[str, AfterValidator(_regex)] | None = None
    """Pass over files whose path in the log has a match for this regular expression."""
    fail_on_data_loss: bool = True
    """Stop if versions have expired from the log before they were read. If false, they are
    skipped with a warning."""
    allow_source_column_rename: Allowance | None = None
    """Go on past a version that renames a column: its number, or `always`."""
    allow_source_column_drop: Allowance | None = None
    """Go on past a version that drops a column: its number, or `always`."""
    allow_source_column_type_change: Allowance | None = None
    """Go on past a version that widens a column's type: its number, or `always`."""

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        self._at_most_one("starting_version", "starting_timestamp")
        return self


class DeltaTable(DeltaInput):
    version_as_of: Version | None = None
    """Read this version instead of the newest."""
    timestamp_as_of: Instant | None = None
    """Read the version that was the newest at this time."""
    starting_version: Version | None = None
    """The first version whose changes `readChangeFeed` reads."""
    ending_version: Version | None = None
    """The last version whose changes `readChangeFeed` reads. By default, the newest."""
    ending_timestamp: Instant | None = None
    """With `readChangeFeed`, read no version that was committed after this time."""

    @model_validator(mode="after")
    def _one_range(self) -> Self:
        self._at_most_one("version_as_of", "timestamp_as_of")
        self._at_most_one("starting_version", "starting_timestamp")
        self._at_most_one("ending_version", "ending_timestamp")
        has_start = self.starting_version is not None or self.starting_timestamp
        has_end = self.ending_version is not None or self.ending_timestamp
        if not self.read_change_feed and (has_start or has_end):
            raise ValueError("has a start or an end, which needs readChangeFeed.")
        if self.read_change_feed and not has_start:
            raise ValueError("readChangeFeed needs startingVersion or startingTimestamp.")
        if self.read_change_feed and (self.version_as_of is not None or self.timestamp_as_of):
            raise ValueError("readChangeFeed takes no versionAsOf or timestampAsOf. Give an end.")
        return self
