"""The errors that users see. Each message says where, why and what to do.

A query's Kubernetes status and events can be read by people who may not read its data. So a message
separates its reason, which anyone may see, from its detail, which may quote records.
"""

import difflib
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Self

_NOT_THE_USERS = ("tailrace.", "runpy")
_ERROR_CLASS = re.compile(r"\[[A-Z_.]+\]")
_SEE_LOG = "The head pod's log has the whole message."
MORE_MEMORY = (
    "Add memory, or lower spec.state.memoryBudget, which also makes batches "
    "smaller. Then run again."
)


class Message(str):
    """The text of an error or warning, as `place: reason detail`, which remembers its parts."""

    place: str
    """A field's path in the manifest, such as `spec.sql`, perhaps with a line and a column."""
    detail: str
    """The end of the text, from the first words that may quote a record."""

    def __new__(cls, reason: str = "", *, place: str = "", detail: str = "") -> Self:
        if reason and detail:
            reason += " " if reason.endswith((".", "]")) else ": "
        return cls._whole((f"{place}: " if place else "") + reason + detail, place, detail)

    @classmethod
    def _whole(cls, text: str, place: str, detail: str) -> Self:
        message = super().__new__(cls, text)
        message.place, message.detail = place, detail
        return message

    @staticmethod
    def of(source: str | BaseException) -> "Message":
        if isinstance(source, QueryError):
            return source.message
        if isinstance(source, BaseException):  # Another library's text may quote anything.
            return Message(detail=str(source))
        return source if isinstance(source, Message) else Message(source)

    @property
    def reason(self) -> str:
        start = len(self.place) + 2 if self.place else 0
        return self[start : len(self) - len(self.detail)]

    @property
    def public(self) -> str:
        """The text without the detail."""
        if not self.detail:
            return str(self)
        head = self[: -len(self.detail)].rstrip(" .,:\n")
        return f"{head or 'The query has failed on its input'}. {_SEE_LOG}"

    def between(self, before: str = "", after: str = "") -> "Message":
        """Wraps the message in more text. An f-string would lose its parts."""
        detail = self.detail and self.detail + after
        return self._whole(before + self + after, "" if before else self.place, detail)

    def all_detail(self) -> "Message":
        """The message with everything private, except its place and any Spark error class."""
        error_class = _ERROR_CLASS.match(self.reason)
        rest = self.reason[error_class.end() if error_class else 0 :] + self.detail
        return self._whole(self, self.place, rest)

    def in_context(self) -> "Message":
        """Keeps the detail private if this message quotes the error that is being handled."""
        if not (isinstance(cause := sys.exception(), QueryError) and cause.message.detail):
            return self
        start = self.find(cause.message.detail)
        if start < len(self.place):  # It is not there word for word.
            return self.all_detail()
        return self._whole(self, self.place, max(self[start:], self.detail, key=len))

    def in_terms_of(self, names: Mapping[str, str]) -> str:
        """With each field's path replaced by a front end's own name for it. A place whose name is
        empty is left out."""
        text = str(self)
        for path in (path for path, name in names.items() if not name):
            text = text.removeprefix(f"{path}: ")
        paths = "|".join(re.escape(p) for p in sorted(names, key=len, reverse=True) if names[p])
        return re.sub(rf"(?<![\w.])({paths})(?!\.?\w)", lambda found: names[found[0]], text)


class QueryError(Exception):
    """A query was refused or has failed.

    Pass any text that may quote a record as `detail`, or an empty string if there is none. If it is
    omitted, the whole reason counts as detail wherever records are handled.
    """

    is_about_records: ClassVar[bool | None] = None
    """Whether a reason may quote records. None if it depends on where it is raised."""

    def __init__(self, reason: str = "", *, place: str = "", detail: str | None = None) -> None:
        if isinstance(reason, Message) and not place and detail is None:
            self.message, self._is_split = reason, bool(reason.detail)
        else:
            self.message = Message(reason, place=place, detail=detail or "")
            self._is_split = detail is not None
        if self.is_about_records:
            self._assume_records()
        self.message = self.message.in_context()
        super().__init__(str(self.message))

    def __str__(self) -> str:
        return str(self.message)

    @property
    def public(self) -> str:
        """What may be shown to someone who cannot read the query's data."""
        return self.message.public

    def _assume_records(self) -> None:
        if not self._is_split and self.is_about_records is not False:
            self.message = self.message.all_detail()


class Unavailable(QueryError):
    """A broker or store did not answer. Trying again later may work."""

    is_about_records = False

    def __init__(
        self, reason: str = "", store_url: str | None = None, *, detail: str | None = None
    ) -> None:
        super().__init__(reason, detail=detail)
        self.store_url = store_url


class HistoryGone(QueryError):
    """A source cannot give again what it gave. The message is a clause that says why."""


class Refused(QueryError):
    """The query cannot run as it is written, however often it is tried."""

    is_about_records = False


class BadInput(QueryError):
    """The data is at fault, so the user may fix or remove it and run again."""

    is_about_records = True


class UserCodeError(QueryError):
    """The user's own Python raised. The message is its traceback."""

    is_about_records = True
    origin = ""
    """The exception's type and place, without its text."""

    @classmethod
    def of(cls, error: BaseException) -> "UserCodeError":
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS):
            trace = trace.tb_next
        made = cls("".join(traceback.format_exception(type(error), error, trace)).rstrip())
        place = (
            f" in {Path(f.filename).name}, line {f.lineno}" for f in traceback.extract_tb(trace)
        )
        made.origin = type(error).__name__ + next(place, "")
        return made

    @property
    def public(self) -> str:
        return f"The query's Python code raised {self.origin or 'an exception'}. {_SEE_LOG}"


class Fenced(QueryError):
    """Another driver has taken over the checkpoint."""

    is_about_records = False


class ExecutorLost(Unavailable):
    """An executor died or stopped answering in the middle of a batch."""

    def __init__(self, message: str = "An executor died or stopped answering.") -> None:
        super().__init__(message)


class OutOfMemory(ExecutorLost):
    def __init__(self, message: str = "An executor was killed for lack of memory.") -> None:
        super().__init__(message)


def public_text(source: str | BaseException) -> str:
    """An error or warning without what it may quote of records."""
    return source.public if isinstance(source, QueryError) else Message.of(source).public


def internal_error(cause: BaseException) -> QueryError:
    if isinstance(cause, MemoryError):
        return QueryError(f"A process has run out of memory. {MORE_MEMORY}", detail="")
    return QueryError(
        f"Tailrace hit an unexpected {type(cause).__name__}",
        detail=f"{cause}. The checkpoint is intact. Please report this, with the manifest.",
    )


@contextmanager
def handling_records() -> Iterator[None]:
    """Wraps code whose errors may show rows, as those of DuckDB and of databases do."""
    try:
        yield
    except QueryError as error:
        error._assume_records()
        raise


@contextmanager
def requires_extra(extra: str) -> Iterator[None]:
    """Wraps the import of an optional package, to say which extra installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise Refused(
            f"This needs the package {error.name}, which is not installed. Install Tailrace again "
            f"with its extra `{extra}`, as in: pip install 'PATH_TO_THE_CLONE[{extra}]'"
        ) from None


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists the names if they are few."""
    by_folded = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(word.lower()[:100], by_folded, n=1, cutoff=0.65):
        return f" Did you mean {by_folded[nearest[0]]}?"
    if 0 < len(by_folded) <= 20:
        return f" Choose from: {', '.join(by_folded.values())}."
    return ""


def excerpt(text: str | bytes, limit: int = 80) -> str:
    """Users' data, shortened and quoted so that it cannot break a message or a terminal."""
    head = text[:limit]
    shown = repr(head.decode(errors="replace") if isinstance(head, bytes) else head)
    return f"{shown}..." if len(text) > limit else shown
