"""Checks a write or the start of a query, with a scratch folder for its sink and checkpoint."""

from typing import Any

from tailrace.spark.check.findings import Findings, message_of, named_in
from tailrace.spark.check.plans import Plans, stand_in, without_refused_options
from tailrace.spark.connect.dry_run import NOT_RUN
from tailrace.spark.connect.protocol import Message, pb, which_oneof
from tailrace.spec.paths import plain_path

from pyspark.errors import PySparkException  # isort: skip

_CHECKPOINT = "checkpointLocation"
ROOT_SETTING = f"spark.sql.streaming.{_CHECKPOINT}"


class Writes:
    def __init__(self, findings: Findings, plans: Plans, scratch: str, execute: Any) -> None:
        """`execute` sends a client's command to the server."""
        self._findings, self._plans = findings, plans
        self._scratch, self._execute = scratch, execute

    def examine(self, client: Any, command: Message, *, has_root: bool) -> None:
        """The sink and the frame are tried apart, so that an error in one hides none in the other.

        `has_root` says whether the session names a folder for checkpoints.
        """
        findings, (kind, write) = self._findings, which_oneof(command, "command_type")
        findings.writes += 1
        is_stream, is_inexact = kind != "write_operation", write.input in self._plans.inexact
        if not (is_stream and findings.is_survey):
            if is_stream and has_root:
                write.options.setdefault(_CHECKPOINT, self._scratch)
            self._redirect(write)
        if not (error := self._error(client, command)):
            return
        if is_stream:
            trigger, value = which_oneof(write, "trigger")
            plain = {"format": "noop", "output_mode": write.output_mode}
            plain |= {trigger: value} if trigger else {}
        else:
            plain = {"source": "noop"}
        without_sink = pb.Command(**{kind: plain | {"input": write.input}})
        if of_frame := self._error(client, without_sink):
            findings.add(of_frame, findings.here(), only_refusals=is_inexact)
            schema = client.schema(pb.Plan(root=write.input))
            write.input.CopyFrom(stand_in(schema, is_stream=is_stream))
            for name in ("output_mode", "trigger") if is_stream else ():
                write.ClearField(name)
            error = self._error(client, command)
        error = without_refused_options(
            findings, write.options, error, lambda: self._error(client, command)
        )
        if error:
            name = write.format if is_stream else write.source
            place = findings.place_of(name) if named_in(error, [name]) else findings.here()
            findings.add(error, place, only_refusals=is_inexact)

    def _redirect(self, write: Message) -> None:
        """A path that would be refused is reported first."""
        names = [name for name in write.options if name.lower() in ("path", _CHECKPOINT.lower())]
        for name, path in [*((name, write.options[name]) for name in names), ("", write.path)]:
            try:
                plain_path(path or "-")
            except ValueError as error:
                self._findings.add(f"{name or 'path'}: {error}", self._findings.place_of(name))
        for name in names:
            write.options[name] = f"{self._scratch}/{name.lower()}"
        if write.path:
            write.path = f"{self._scratch}/path"

    def _error(self, client: Any, command: Message) -> str | None:
        try:
            self._execute(client, command)
        except PySparkException as error:
            return None if NOT_RUN in str(error) else message_of(error)
        return None
