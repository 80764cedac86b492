"""What a check has found, and on which of the job's lines."""

import re
import sys
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

from tailrace.errors import QueryError
from tailrace.spark.check.unknown import TEXT
from tailrace.spark.connect.dry_run import NOT_RUN
from tailrace.spark.connect.spark_terms import reword_error

NEEDS_VALUE = "It needs a value that only a real run has."
_REFUSAL = re.compile(r"\bnot (supported|honoured|implemented)|needs a JVM|NOT_IMPLEMENTED")
_OF_INPUTS = re.compile(
    r"PATH_NOT_FOUND|does not exist|Cannot (reach|read|list|connect|fetch)|no (files|records)"
    r"|credentials|Set it, or on Kubernetes"
)
"""An input may be missing only here, or only until the job has written it."""


class Place(NamedTuple):
    file: str
    line: int


COMMAND_LINE = Place("", 0)


class Findings:
    def __init__(self, *, is_survey: bool = False) -> None:
        self.is_survey = is_survey
        """Whether streams keep their real sinks and checkpoints, for a migration."""
        self.problems: dict[tuple[Place, str], None] = {}
        self.unchecked: dict[Place, str] = {}
        self.files: set[str] = set()
        """The job's own Python files."""
        self.writes = self.guesses = 0
        """How many writes were checked, and how often an unknown value has stood in."""
        self.is_over = False
        self._mentions: dict[str, Place] = {}

    def here(self, error: BaseException | None = None) -> Place:
        """The job's innermost line, in the error's traceback or else on the stack."""
        frames: list[tuple[FrameType, int]] = []
        if error:
            frames += reversed(list(traceback.walk_tb(error.__traceback__)))
        frames += traceback.walk_stack(sys._getframe())
        places = (Place(frame.f_code.co_filename, line) for frame, line in frames)
        return next((place for place in places if place.file in self.files), COMMAND_LINE)

    def mention(self, word: object) -> None:
        """Notes where the job names an option, a format or a function, which is used later."""
        key = str(word).lower()
        # A setting is copied from one SparkConf to the next, so its first place counts.
        if not (key.startswith("spark.") and key in self._mentions):
            self._mentions[key] = self.here()

    def place_of(self, word: str) -> Place:
        return (self._mentions.get(word.lower()) if word else None) or self.here()

    def add(self, message: str, place: Place, *, only_refusals: bool = False) -> None:
        """With `only_refusals`, any other error may follow from a stand-in, and is left out."""
        self.guesses += 1
        if NOT_RUN in message or TEXT in message:
            self.leave(place, NEEDS_VALUE)
        elif is_refusal(message):
            self.problems[place, message] = None
        elif _OF_INPUTS.search(message):
            self.leave(place, message)
        elif not only_refusals:
            self.problems[place, message] = None

    def leave(self, place: Place, reason: str) -> None:
        self.guesses += 1
        self.unchecked.setdefault(place, reason)


def is_refusal(message: str) -> bool:
    return bool(_REFUSAL.search(message))


def message_of(error: BaseException) -> str:
    text = reword_error(error) if isinstance(error, QueryError) else str(error)
    return text.strip()


def named_in(message: str, words: Iterable[str]) -> str | None:
    """The longest of the words that the message has."""
    found = (w for w in words if w and re.search(rf"(?<!\w){re.escape(w)}(?!\w)", message, re.I))
    return max(found, key=len, default=None)
