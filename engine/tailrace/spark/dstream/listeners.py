"""`StreamingListener`. As in PySpark, an event's fields are methods."""

from collections.abc import Callable
from typing import Any

from tailrace.connectors.protocols.sources import STARTING, Receiver
from tailrace.errors import UserCodeError
from tailrace.monitor.listener import log


class StreamingListener:
    def onStreamingStarted(self, event: Any) -> None:
        pass

    onReceiverStarted = onReceiverError = onReceiverStopped = onStreamingStarted
    onBatchSubmitted = onBatchStarted = onBatchCompleted = onStreamingStarted
    onOutputOperationStarted = onOutputOperationCompleted = onStreamingStarted


class Info:
    def __init__(self, **fields: Any) -> None:
        self._fields = fields

    def __getattr__(self, name: str) -> Callable[[], Any]:
        if name not in vars(self).get("_fields", ()):
            raise AttributeError(name)
        return lambda: self._fields[name]

    def __repr__(self) -> str:
        return f"Info({self._fields})"


class Listeners(list[StreamingListener]):
    def tell(self, event: str, **fields: Any) -> None:
        for listener in self:
            try:
                getattr(listener, f"on{event}")(Info(**fields))
            except Exception as error:
                log.warning("A streaming listener failed.\n%s", UserCodeError.of(error))


class BatchEvents:
    """Tells the listeners how one batch goes. Times are in milliseconds, and -1 until known."""

    def __init__(self, listeners: Listeners, clock: Callable[[], float], time_ms: int) -> None:
        self._listeners, self._clock, self._time_ms = listeners, clock, time_ms
        self._began_ms = self._now_ms()
        self._outputs: dict[int, Info] = {}
        self.records: dict[int, int] = {}
        """By the input's number. They are known only once the batch has read them."""
        self._tell("BatchSubmitted", -1, -1)
        self._tell("BatchStarted", self._began_ms, -1)

    def output(self, number: int, name: str, run: Callable[[], None]) -> None:
        fields = {"batchTime": Info(milliseconds=self._time_ms), "id": number, "name": name}
        fields |= {"description": name, "startTime": self._now_ms(), "endTime": -1}
        fields["failureReason"] = None
        self._listeners.tell("OutputOperationStarted", outputOperationInfo=Info(**fields))
        try:
            run()
        except Exception as error:
            fields["failureReason"] = str(error)
            raise
        finally:
            self._outputs[number] = info = Info(**fields | {"endTime": self._now_ms()})
            self._listeners.tell("OutputOperationCompleted", outputOperationInfo=info)

    def completed(self) -> None:
        self._tell("BatchCompleted", self._began_ms, self._now_ms())

    def _tell(self, event: str, start_ms: int, end_ms: int) -> None:
        delay_ms = max(0, start_ms - self._time_ms) if start_ms > 0 else -1
        info = Info(
            batchTime=Info(milliseconds=self._time_ms),
            submissionTime=min(self._time_ms, self._began_ms),
            processingStartTime=start_ms,
            processingEndTime=end_ms,
            schedulingDelay=delay_ms,
            processingDelay=end_ms - start_ms if end_ms > 0 else -1,
            totalDelay=delay_ms + end_ms - start_ms if end_ms > 0 else -1,
            numRecords=sum(self.records.values()),
            streamIdToInputInfo={
                n: Info(inputStreamId=n, numRecords=count) for n, count in self.records.items()
            },
            outputOperationInfos=dict(self._outputs),
        )
        self._listeners.tell(event, batchInfo=info)

    def _now_ms(self) -> int:
        return int(self._clock() * 1000)


class WatchedReceiver:
    def __init__(self, receiver: Receiver, listeners: Listeners, number: int, name: str) -> None:
        self._receiver, self._listeners = receiver, listeners
        self._fields = {"streamId": number, "name": name}
        self._problem: str | None = STARTING

    def problem(self) -> str | None:
        before, self._problem = self._problem, self._receiver.problem()
        if self._problem not in (before, STARTING):
            self._tell("Error" if self._problem else "Started", active=not self._problem)
        return self._problem

    def stop(self) -> None:
        self._receiver.stop()
        self._tell("Stopped", active=False)

    def _tell(self, event: str, *, active: bool) -> None:
        problem = self._problem if self._problem and self._problem != STARTING else ""
        info = Info(**self._fields, active=active, lastErrorMessage=problem, lastError=problem)
        self._listeners.tell(f"Receiver{event}", receiverInfo=info)
