"""When a query starts, stops, restarts, upgrades and falls back. A pure function of what was seen.

It changes only the status. Pods then follow the status, so a new operator can take over at any
moment.
"""

from datetime import timedelta
from typing import Any

from tailrace.spec.durations import duration_s
from tailrace.spec.status import (
    Attempt,
    Check,
    Outcome,
    Problem,
    QueryStatus,
    Refusal,
)

from tailrace_operator.health import SILENCE_S, find_problem
from tailrace_operator.observed import Observed
from tailrace_operator.savepoints import SavepointTransition, holds_up_start
from tailrace_operator.transition import Event, Transition
from tailrace_operator.versions import (
    backoff_s,
    is_final,
    same_code,
    target_version,
)

_STABLE_AFTER = timedelta(minutes=2)
_TRIES_BEFORE_FALLBACK = 2
_NEVER_READY = "NeverReady"


def advance(observed: Observed) -> tuple[QueryStatus, list[Event]]:
    transition = _AttemptTransition(observed, observed.status)
    transition.observe_spec()
    if attempt := transition.live_attempt:
        transition.observe_attempt(attempt)
    (savepoints := SavepointTransition(observed, transition.status)).advance()
    transition.status, transition.events = savepoints.status, transition.events + savepoints.events
    if attempt := transition.live_attempt:
        transition.stop_if_outdated(attempt)
    else:
        transition.start_if_due()
    return transition.status, transition.events


class _AttemptTransition(Transition):
    def observe_spec(self) -> None:
        status = self.status
        if status.observed_generation != self._observed.generation:
            self._set(observed_generation=self._observed.generation, failures_in_a_row=0)
        if status.refusal and status.refusal.version != self._wanted:
            self._set(refusal=None)
        if status.check and status.check.version != self._wanted:
            self._set(check=None)
        if (fault := self._observed.desired.fault) and not self.status.refusal:
            self._refuse(Problem(reason="InvalidSpec", message=fault))

    def observe_attempt(self, attempt: Attempt) -> None:
        """Record what has become of the attempt."""
        name = self._observed.names.head(attempt.number)
        head = self._observed.pods.get(name)
        self._forward_notices(attempt)
        if head is None and (attempt.has_head or attempt.stopping):
            self._end("Lost", Problem(reason="HeadLost", message=f"Pod {name} was deleted."))
        elif head and (termination := head.termination):
            self._set(last_batch=termination.last_batch or self.status.last_batch)
            if termination.outcome in ("Lost", "Stopped"):
                cause = termination.message or "It was deleted or evicted."
                self._end("Lost", Problem(reason="HeadLost", message=f"Pod {name} ended. {cause}"))
            else:
                reason = "QueryFailed" if termination.outcome == "Failed" else termination.outcome
                self._end(termination.outcome, Problem(reason=reason, message=termination.message))
        elif head and head.is_overdue(self._now):
            self._end("Lost", Problem(reason="HeadLost", message=f"Pod {name} is stuck stopping."))
        elif (
            head
            and attempt.ready_at
            and not head.is_ready
            and self._observed.silent_s > 3 * SILENCE_S
        ):
            self._end("Lost", Problem(reason="HeadLost", message=f"Pod {name} has gone silent."))
        else:
            self._update(has_head=head is not None)
            if not attempt.stopping and not (head and head.deadline):
                self._check_health(attempt)

    def stop_if_outdated(self, attempt: Attempt) -> None:
        """Stop the attempt if something else should be running."""
        refusal = self.status.refusal
        may_try = refusal is None or (refusal.retry_at and self._now >= refusal.retry_at)
        if attempt.stopping:
            return
        if self._live.suspend:
            self._stop("to suspend the query")
        elif may_try and attempt.ready_at and not same_code(attempt.version, self._wanted):
            self._check()
        elif attempt.version != (target := target_version(self._observed, self.status)):
            same = same_code(attempt.version, target)
            self._stop("as restartNonce has changed" if same else "as the spec has changed")

    def start_if_due(self) -> None:
        refusal = self.status.refusal
        if refusal and refusal.retry_at and (self._live.suspend or not self.status.last_ready):
            self._set(refusal=None)  # No query is running, so there is no need for a check.
        last, target = self.status.attempt, target_version(self._observed, self.status)
        if self._live.suspend or target is None or (last and is_final(last, target)):
            return
        if holds_up_start(self._observed, self.status):
            return
        if last and last.ended_at:
            if self._seconds_since(last.ended_at) < backoff_s(self._observed, self.status):
                return
            if last.outcome in ("Failed", "Lost"):
                self._set(restarts=self.status.restarts + 1)
        number = last.number + 1 if last else 1
        self._set(attempt=Attempt(number=number, version=target, started_at=self._now))
        which = " with the last spec that got ready" if self.status.refusal else ""
        self.events.append(Event("Starting", f"Starting attempt {number}{which}."))

    def _check_health(self, attempt: Attempt) -> None:
        observed, restart = self._observed, self._live.restart
        problem = find_problem(observed, attempt)
        stalled_s = max(observed.silent_s, observed.report.stalled_s if observed.report else 0)
        if attempt.ready_at is None and problem is None:
            self._update(ready_at=self._now)
            self._set(last_ready=attempt.version, saved_for_upgrade=False)
            self.events.append(Event("Ready", f"Attempt {attempt.number} is processing input."))
        elif attempt.ready_at is None and problem:
            if self._seconds_since(attempt.started_at) > self._ready_timeout_s:
                message = f"It was not ready after {restart.ready_timeout}. {problem.message}"
                self._end("Failed", Problem(reason=problem.reason, message=message))
        elif stalled_s > duration_s(restart.stall_timeout):
            cause = f" {problem.message}" if problem else ""
            message = f"Nothing was committed for {restart.stall_timeout}.{cause}"
            self._end("Failed", Problem(reason="Stalled", message=message))
        elif attempt.ready_at and not problem and self._now - attempt.ready_at > _STABLE_AFTER:
            self._set(failures_in_a_row=0)

    def _end(self, outcome: Outcome, problem: Problem) -> None:
        attempt = self.live_attempt
        assert attempt
        if attempt.stopping and outcome != "Fenced":
            outcome = "Stopped"
        self._update(outcome=outcome, ended_at=self._now)
        self._set(check=None)
        if outcome == "Stopped":
            self.events.append(Event("Stopped", f"Attempt {attempt.number} has stopped."))
        elif outcome == "Completed":
            self._set(last_ready=None, failures_in_a_row=0)  # Nothing is left to fall back to.
            self._set(last_completed=attempt.version, saved_for_upgrade=False)
            self.events.append(Event("Completed", "All input has been processed."))
        else:
            self._set(failures_in_a_row=self.status.failures_in_a_row + 1)
            self._update(failure=problem)
            self._report(problem)
            if attempt.ready_at is None and outcome != "Fenced":
                self._choose_after_failed_start(attempt, outcome, problem)

    def _choose_after_failed_start(self, failed: Attempt, outcome: Outcome, why: Problem) -> None:
        known, refusal = self.status.last_ready, self.status.refusal
        if refusal and (refusal.retry_at or refusal.reason == _NEVER_READY):
            self._set(refusal=None)  # The old spec failed too, so try the new one again.
        elif failed.version == self._wanted and not same_code(failed.version, known):
            has_time = self._seconds_since(failed.started_at) <= self._ready_timeout_s
            bad_luck = has_time and self.status.failures_in_a_row < _TRIES_BEFORE_FALLBACK
            if outcome == "Refused":
                self._fall_back(why)
            elif known and not bad_luck:
                self._fall_back(Problem(reason=_NEVER_READY, message=why.message))

    def _fall_back(self, why: Problem) -> None:
        self._set(refusal=Refusal(**why.model_dump(), version=self._wanted))

    def _check(self) -> None:
        check = self.status.check
        if check is None:
            number = self.status.checks + 1
            check = Check(version=self._wanted, started_at=self._now, number=number)
            self._set(check=check, checks=number)
            if not self.status.refusal:
                self.events.append(Event("Checking", "Checking the new spec before it is used."))
            return
        rebuilt = self._observed.report.rebuilt if self._observed.report else None
        if rebuilt and rebuilt != check.rebuilt:  # A rebuild may take as long as it advances.
            check = check.model_copy(update={"rebuilt": rebuilt, "advanced_at": self._now})
            self._set(check=check)
        name, limit = self._observed.names.check(check), self._live.restart.ready_timeout
        pod, problem = self._observed.pods.get(name), self._observed.problem_of(name)
        if pod and pod.termination and pod.termination.outcome == "Completed":
            self._set(refusal=None)
            self._stop("as the spec has changed")
        elif pod and pod.termination:
            is_permanent = pod.termination.outcome == "Refused"
            reason = "Refused" if is_permanent else "CheckFailed"
            self._refuse(
                Problem(reason=reason, message=pod.termination.message), retry=not is_permanent
            )
        elif problem and pod is None:
            message = problem.message
            if "exceeded quota" in message:
                message += " To change it without a check, suspend and resume it."
            self._refuse(Problem(reason=problem.reason, message=message), retry=True)
        elif self._seconds_since(check.advanced_at or check.started_at) > self._ready_timeout_s:
            late = Problem(reason="CheckFailed", message=f"The check took over {limit}.")
            self._refuse(problem or late, retry=True)

    def _stop(self, why: str) -> None:
        self._update(stopping=True)
        self._set(check=None)
        self.events.append(Event("Stopping", f"Stopping after the current batch, {why}."))

    def _forward_notices(self, attempt: Attempt) -> None:
        for notice in self._observed.report.notices if self._observed.report else ():
            if notice.number > attempt.last_notice:
                self.events.append(Event(notice.reason, notice.message, notice.is_warning))
                self._update(last_notice=notice.number)

    def _update(self, **fields: Any) -> None:
        assert self.status.attempt
        self._set(attempt=self.status.attempt.model_copy(update=fields))
