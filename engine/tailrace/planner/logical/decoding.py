"""The node that decodes records outside any statement."""

from dataclasses import dataclass

from tailrace.expressions.decoding import DecodeCall, Wanted
from tailrace.planner.logical.python import EvalPython


@dataclass(frozen=True, kw_only=True, eq=False)
class Decode(EvalPython):
    """Adds a column for its one call. It is planned as a call of the user's Python is."""

    wanted: Wanted = ()
    """A filter above removes the other rows, so the decoder may leave them out."""

    @property
    def call(self) -> DecodeCall:
        [(_, value)] = self.calls
        assert isinstance(value, DecodeCall)
        return value
