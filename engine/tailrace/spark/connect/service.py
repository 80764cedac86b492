"""The calls of the Spark Connect protocol."""

import itertools
import threading
import uuid
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import grpc

from tailrace.errors import QueryError
from tailrace.spark.connect.analysis import analyse
from tailrace.spark.connect.callback_scope import enter_scope_of
from tailrace.spark.connect.commands import execute
from tailrace.spark.connect.errors import Failure
from tailrace.spark.connect.features import unsupported
from tailrace.spark.connect.host import Host
from tailrace.spark.connect.operations import Operation
from tailrace.spark.connect.protocol import Message, pb, which_oneof
from tailrace.spark.connect.queries import tagged
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.settings.routes import configure
from tailrace.spark.connect.unread import TrackedMessage, require_read

import_module("tailrace.spark.connect.relations")
_KEPT_FAILURES = 100


class Service(pb.SparkConnectServiceServicer):  # type: ignore[misc]
    def __init__(self, host: Host) -> None:
        self._host, self._lock = host, threading.Lock()
        self._sessions: dict[str, ClientSession] = {}
        self._operations: dict[tuple[str, str], Operation] = {}
        self._failures: OrderedDict[str, Failure] = OrderedDict()

    def close(self) -> None:
        for session_id in list(self._sessions):
            self._release(session_id)

    def ExecutePlan(self, request: Message, context: Any) -> Iterator[Message]:
        if request.plan.command.ml_command.HasField("clean_cache"):
            # Every client calls this as it exits, and ignores an error. After a normal result it
            # would not wait for the call to end, and could hang if Python then stopped gRPC's
            # thread inside a lock.
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "There is no cache of models.")
        request.operation_id = request.operation_id or str(uuid.uuid4())
        with self._serving(request, context) as (session, asked):
            run = partial(tagged, asked.tags, partial(execute, session, *_planned(asked.plan)))

            def answer() -> Iterable[Message]:
                enter_scope_of(request)
                return run()

            key = session.client_id, asked.operation_id
            is_kept = sum(each.reattach_options.reattachable for each in asked.request_options)
            require_read(asked)
            with self._lock:
                if key not in self._operations:  # A client may send a request again.
                    self._operations[key] = Operation(asked.tags, answer)
                operation = self._operations[key]
            if self._host.runs_job and _is_about_queries(request.plan):
                operation.is_interruptible = False  # awaitTermination ends with its query.
            try:
                for response in self._responses(session, asked.operation_id, "", context):
                    yield response
                    if not is_kept:  # This client will neither ask for it again nor release it.
                        operation.release(response.response_id)
            finally:
                if not is_kept:
                    self._operations.pop(key, operation).cancel()

    def ReattachExecute(self, request: Message, context: Any) -> Iterator[Message]:
        with self._serving(request, context) as (session, asked):
            yield from self._responses(session, asked.operation_id, asked.last_response_id, context)

    def ReleaseExecute(self, request: Message, context: Any) -> Message:
        """Never refuses a request, like the other calls that only clean up or explain an error."""
        key = request.session_id, request.operation_id
        if operation := self._operations.get(key):
            if request.HasField("release_until"):
                operation.release(request.release_until.response_id)
            else:
                self._operations.pop(key, operation).cancel()
        return pb.ReleaseExecuteResponse(session_id=request.session_id)

    def Interrupt(self, request: Message, context: Any) -> Message:
        with self._serving(request, context) as (session, asked):
            tag = asked.operation_tag if asked.interrupt_type == asked.INTERRUPT_TYPE_TAG else None
            is_one = asked.interrupt_type == asked.INTERRUPT_TYPE_OPERATION_ID
            wanted = asked.operation_id if is_one else None
            require_read(asked)
            interrupted = [
                own
                for (session_id, own), operation in self._operations.copy().items()
                if session_id == session.client_id
                and wanted in (None, own)
                and tag in (None, *operation.tags)
                and operation.is_interruptible
                and operation.cancel()
            ]
            interrupted += [] if is_one else session.queries.interrupt(tag)
            return _signed(pb.InterruptResponse(interrupted_ids=interrupted), session)

    def AnalyzePlan(self, request: Message, context: Any) -> Message:
        with self._serving(request, context) as (session, asked):
            return _signed(analyse(session, asked), session)

    def Config(self, request: Message, context: Any) -> Message:
        with self._serving(request, context) as (session, asked):
            operation = which_oneof(asked.operation, "op_type")
            pairs = configure(session.settings, *operation, for_job=self._host.runs_job)
            listed = [{"key": key, "value": value} for key, value in pairs.items()]
            return _signed(pb.ConfigResponse(pairs=listed), session)

    def AddArtifacts(self, requests: Iterator[Message], context: Any) -> Message:
        with self._serving(next(requests), context) as (session, first):
            names = session.artifacts.add(itertools.chain([first], self._rest(requests)))
            summaries = [{"name": name, "is_crc_successful": True} for name in names]
            return _signed(pb.AddArtifactsResponse(artifacts=summaries), session)

    def ArtifactStatus(self, request: Message, context: Any) -> Message:
        with self._serving(request, context) as (session, asked):
            statuses = {name: {"exists": session.artifacts.has(name)} for name in asked.names}
            return _signed(pb.ArtifactStatusesResponse(statuses=statuses), session)

    def CloneSession(self, request: Message, context: Any) -> Message:
        with self._serving(request, context):
            raise unsupported("clone_session")

    def GetStatus(self, request: Message, context: Any) -> Message:
        with self._serving(request, context):
            raise unsupported("get_status")

    def ReleaseSession(self, request: Message, context: Any) -> Message:
        self._release(request.session_id)
        return pb.ReleaseSessionResponse(session_id=request.session_id)

    def FetchErrorDetails(self, request: Message, context: Any) -> Message:
        response = pb.FetchErrorDetailsResponse(session_id=request.session_id)
        if failure := self._failures.get(request.error_id):
            response.root_error_idx = 0
            response.errors.add(message=failure.message, error_type_hierarchy=[failure.java_class])
        return response

    def _responses(
        self, session: ClientSession, operation_id: str, after: str, context: Any
    ) -> Iterator[Message]:
        if (operation := self._operations.get((session.client_id, operation_id))) is None:
            raise QueryError("[INVALID_HANDLE.OPERATION_NOT_FOUND] It has been released.")
        for response in operation.responses(after, context.is_active):
            response.operation_id = operation_id
            yield _signed(response, session)

    def _rest(self, requests: Iterator[Message]) -> Iterator[Message]:
        for request in requests:
            asked = TrackedMessage(request)
            self._session_of(asked)
            yield asked
            require_read(asked)

    def _session_of(self, asked: Message) -> ClientSession:
        with self._lock:
            if asked.session_id not in self._sessions:
                self._sessions[asked.session_id] = ClientSession(self._host, asked.session_id)
            session = self._sessions[asked.session_id]
        if asked.client_observed_server_side_session_id not in ("", session.own_id):
            raise QueryError(
                "[INVALID_HANDLE.SESSION_CHANGED] the server has been restarted, and this "
                "session's settings and views are gone. Make a new SparkSession."
            )
        return session

    @contextmanager
    def _serving(self, request: Message, context: Any) -> Iterator[tuple[ClientSession, Message]]:
        try:
            enter_scope_of(request)
            yield self._session_of(asked := TrackedMessage(request)), asked
            require_read(asked)
        except (Exception, SystemExit) as error:
            failure, error_id = Failure.of(error), uuid.uuid4().hex
            with self._lock:
                self._failures[error_id] = failure
                if len(self._failures) > _KEPT_FAILURES:
                    self._failures.popitem(last=False)
            context.abort_with_status(failure.status(error_id))

    def _release(self, session_id: str) -> None:
        if session := self._sessions.get(session_id):
            # A running batch may still call back, so the session is removed only afterwards.
            session.close()
            self._sessions.pop(session_id, None)
        for key in [key for key in list(self._operations) if key[0] == session_id]:
            if operation := self._operations.pop(key, None):
                operation.cancel()


def _planned(plan: Message) -> tuple[str, Message]:
    kind = "root" if plan.HasField("root") else "command"
    return kind, getattr(plan, kind)


def _is_about_queries(plan: Message) -> bool:
    return which_oneof(plan.command, "command_type")[0].startswith("streaming_query")


def _signed(response: Message, session: ClientSession) -> Message:
    response.session_id, response.server_side_session_id = session.client_id, session.own_id
    return response
