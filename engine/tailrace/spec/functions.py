"""Python functions that a manifest's SQL can call."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tailrace.spec.connected import TableName
from tailrace.spec.fields import matching
from tailrace.spec.python import PythonCode

DottedName = Annotated[
    str, matching(r"[A-Za-z_][\w.]{0,255}", "must be a Python name, such as fraud.models.")
]


class Function(PythonCode):
    name: TableName
    """The name that the SQL calls."""
    file: str | None = Field(default=None, min_length=1, max_length=1024)
    """The Python file that defines the function. Modules beside that file can be imported."""
    module: DottedName | None = None
    """In place of `file`, a module that is installed or is beside the manifest."""
    attribute: DottedName | None = None
    """Its name in Python, by default `name`. A class is made once for each executor, and the
    instance is what is called."""
    factory: bool = False
    """Call the attribute once for each executor, and use the function that it returns."""
    options: dict[str, str] = {}
    """Keyword arguments for the class or factory. Anyone who can read the query can read them."""
    returns: str = Field(min_length=1, max_length=10_000)
    """The result's type, such as `DOUBLE` or `STRUCT<label: STRING, score: DOUBLE>`."""
    kind: Literal["plain", "pandas", "arrow"] = "plain"
    """Whether it takes one row's values, or many rows as pandas Series or as Arrow arrays."""
    gpus: float = Field(default=0, ge=0, le=16)
    """The GPUs that each executor needs for it, such as `1` or `0.25`. Ray sets them aside."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        self._exactly_one("file", "module")
        return self
