"""A test file: small inputs for a manifest, and what its query must make of them."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, WrapValidator, field_validator, model_validator

from tailrace.errors import QueryError
from tailrace.spec.fields import Duration, Model
from tailrace.spec.loader import read_documents, validated_document


def _or_else(advice: str) -> WrapValidator:
    """One complaint, where Pydantic would make one for each member of a union."""

    def check(given: Any, validate: Any) -> Any:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError(advice) from None

    return WrapValidator(check)


Records = Annotated[
    list[dict[str, Any] | str] | str,
    _or_else("must be a list of rows, such as [{id: 1}], or the path of a file."),
]
ExpectedRow = Annotated[
    dict[str, Any] | list[Any], _or_else("must be a row, such as {id: 1, name: a} or [1, a].")
]


class Expectation(Model):
    rows: list[ExpectedRow] | None = None
    """All the rows that the sink gets, or in complete mode the latest result. A row is a mapping,
    in which a column that is left out is null, or a list with a value for each column."""
    ordered: bool = False
    """The rows must come in this order."""
    ignore: list[str] = []
    """Columns that are not compared."""
    late: int | None = Field(default=None, ge=0)
    """How many rows are dropped for being behind the watermark."""
    bad: int | None = Field(default=None, ge=0)
    """How many records of the sources do not fit their schema."""

    @field_validator("rows", "late", "bad")
    @classmethod
    def _not_blank(cls, given: Any) -> Any:
        if given is None:
            raise ValueError("is empty. To expect none, write [] for rows, and 0 for a count.")
        return given

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if (self.rows, self.late, self.bad) == (None, None, None):
            raise ValueError("needs rows, late or bad.")
        if self.rows is None and (self.ignore or self.ordered):
            raise ValueError("ignore and ordered apply to rows. Add rows, or remove them.")
        return self


class InputAndExpectation(Model):
    input: dict[str, Records] = {}
    """By the name of a source or table: a list of rows and raw records, or the path of a file."""
    expect: Expectation | None = None
    """What must come out."""

    @field_validator("expect")
    @classmethod
    def _not_blank(cls, given: Expectation | None) -> Expectation:
        if given is None:
            raise ValueError("is empty. Indent rows, late or bad below it.")
        return given


class ScenarioStep(InputAndExpectation):
    wait: Duration = "0s"
    """Move the clock on by this much before the input arrives."""


class Scenario(InputAndExpectation):
    name: str = Field(min_length=1)
    """What the test shows."""
    query: str | None = None
    """Which of a job's queries it tests: the `queryName`, or else `query-0` for the first."""
    clock: str | None = None
    """The time at which the test begins, such as `2024-03-01 12:00:00`. By default, now."""
    steps: list[ScenarioStep] = []
    """They follow the test's own `input`. Each is one batch, and what its watermark then closes."""

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if not (self.expect or any(step.expect for step in self.steps)):
            raise ValueError("expects nothing, so it could not fail. Add expect to it or a step.")
        return self


class Suite(Model):
    manifest: str | None = None
    """The manifest's path. By default, that of this file without `.test`."""
    job: str | None = None
    """A PySpark job's path, in place of a manifest. By default, `job.test.yaml` tests `job.py` if
    there is no `job.yaml`."""
    args: list[str] = []
    """The job's arguments."""
    schemas: dict[str, str] = {}
    """Columns for the sources and tables that have no `schema` in the manifest."""
    tests: list[Scenario] = Field(min_length=1)
    """Each starts with empty state."""

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        if self.manifest and (self.job or self.args):
            raise ValueError("job and args take the place of manifest. Give one or the other.")
        return self


def load_suite(path: Path) -> Suite:
    documents = read_documents(path, "test file")
    if len(documents) != 1:
        raise QueryError(f"{path} must hold one YAML document, but holds {len(documents)}.")
    return validated_document(Suite, documents[0], "test file")
