"""The status fields that users read: the phase, the conditions and the metrics."""

from typing import Any

from tailrace.spec.savepoints import Savepoints
from tailrace.spec.status import Attempt, Condition, Phase, Problem, QueryStatus

from tailrace_operator.health import find_problem, worker_problem
from tailrace_operator.observed import Observed
from tailrace_operator.savepoints import holds_up_start, outstanding
from tailrace_operator.versions import backoff_s, is_final, target_version, wanted_version

METRIC_FIELDS = {"input_rows_per_second", "scheduling_delay", "last_batch", "queries"}
"""These change constantly, so a change to them alone is written only periodically."""

_ConditionValue = tuple[bool, Problem]


def with_summary(observed: Observed, status: QueryStatus) -> QueryStatus:
    if observed.report is None and (attempt := status.attempt) and _was_running(observed, attempt):
        return status  # The operator has just started, and has no report from the driver yet.
    phase, not_running = _phase(observed, status)
    running = not_running is None, not_running or _reason("Running", "Input is being processed.")
    accepted = _accepted(observed, status)
    values = {
        "Ready": running if accepted[0] or (not_running and not status.refusal) else accepted,
        "Running": running,
        "KeepingUp": _keeping_up(observed) if running[0] else running,
        "Accepted": accepted,
        "Scaled": _scaled(observed, status),
    }
    if observed.desired.live.savepoints != Savepoints():
        values["Saved"] = _saved(observed, status)
    if phase == "Completed":
        values["Complete"] = True, running[1]
    conditions = [_condition(observed, kind, value) for kind, value in values.items()]
    selector = ",".join(
        f"{key}={value}" for key, value in observed.names.selector("executor").items()
    )
    described = {"phase": phase, "conditions": conditions, "selector": selector}
    return status.model_copy(
        update=described | {"service": observed.names.stem} | _metrics(observed, status)
    )


def _was_running(observed: Observed, attempt: Attempt) -> bool:
    unchanged = (
        attempt == observed.status.attempt
        and observed.generation == observed.status.observed_generation
    )
    problem = find_problem(observed, attempt)
    waiting = problem is not None and problem.reason == "HeadStarting"
    return unchanged and waiting and observed.status.phase == "Running"


def _reason(reason: str, message: str) -> Problem:
    return Problem(reason=reason, message=message)


def _phase(observed: Observed, status: QueryStatus) -> tuple[Phase, Problem | None]:
    attempt, target = status.attempt, target_version(observed, status)
    if attempt and attempt.outcome is None:
        if attempt.stopping:
            return "Stopping", _reason("Stopping", "The query stops after the current batch.")
        problem = find_problem(observed, attempt)
        if problem and problem.reason == "HeadStopping":
            return "Stopping", problem
        if attempt.ready_at:
            return "Running", problem
        assert problem
        if status.failures_in_a_row and status.last_error:
            # Otherwise a query that fails at each start would seldom show its error.
            message = f"{problem.message} The last attempt failed: {status.last_error.message}"
            return "Restarting", _reason(problem.reason, message)
        return "Starting", problem
    is_over = attempt and target and is_final(attempt, target)
    if attempt and is_over and attempt.outcome == "Completed":
        return "Completed", _reason("Completed", "All input has been processed.")
    if observed.desired.live.suspend:
        return "Suspended", _reason("Suspended", "spec.suspend is set.")
    if holds_up_start(observed, status):
        return "Restarting", _reason("Saving", "A savepoint is taken before the new spec starts.")
    cause = attempt.failure if attempt and target else status.refusal
    assert cause
    if target is None or is_over:
        advice = "Change the spec, or spec.restartNonce, to try again."
        return "Failed", _reason(cause.reason, f"{cause.message} {advice}")
    wait = f"Restarting after {backoff_s(observed, status):g} s."
    return "Restarting", _reason(cause.reason, f"{cause.message} {wait}")


def _keeping_up(observed: Observed) -> _ConditionValue:
    if observed.report and observed.report.behind:
        return False, observed.report.behind
    return True, _reason("KeepingUp", "The scheduling delay is within its target.")


def _accepted(observed: Observed, status: QueryStatus) -> _ConditionValue:
    if refusal := status.refusal:
        kept = " The last spec that got ready stays in use." if status.last_ready else ""
        return False, _reason(refusal.reason, f"{refusal.message}{kept}")
    if status.check:
        problem = observed.problem_of(observed.names.check(status.check))
        if status.check.rebuilt and not problem:
            return False, _reason("Rebuilding", f"{status.check.rebuilt} The old spec still runs.")
        cause = f" {problem.message}" if problem else ""
        return False, _reason("Checking", f"The new spec is checked while the old one runs.{cause}")
    revision = wanted_version(observed, status).revision
    rebuilt = f" {observed.report.rebuilt}" if observed.report and observed.report.rebuilt else ""
    return True, _reason("Accepted", f"The spec is revision {revision}.{rebuilt}")


def _scaled(observed: Observed, status: QueryStatus) -> _ConditionValue:
    attempt, report, live = status.attempt, observed.report, observed.desired.live
    if not (attempt and attempt.outcome is None and report and report.ray_port):
        return False, _reason("NoDriver", "No driver is running.")
    automatic = live.autoscaling and not live.autoscaling.advice_only
    wanted = report.wanted_executors if automatic else live.executors.replicas or 1
    counted = f"{report.executors} of {wanted} executors are at work"
    if report.executors == wanted == report.wanted_executors:
        by = "autoscaling decides, not executors.replicas" if automatic else "as the spec says"
        return True, _reason("Scaled", f"{counted}{'; ' if automatic else ', '}{by}.")
    problem = worker_problem(observed, attempt, "executor")
    if problem is None:
        return False, _reason("Scaling", f"{counted}.")
    return False, _reason(problem.reason, f"{counted}. {problem.message}")


def _saved(observed: Observed, status: QueryStatus) -> _ConditionValue:
    if failure := status.savepoint_failure:
        return False, failure
    if not any(outstanding(observed, status)):
        return True, _reason("Saved", "The savepoints are as the spec says.")
    if not status.saving:
        return False, _reason("Waiting", "Savepoints are taken once the query has been ready.")
    name = observed.names.savepoint(status.saving)
    return False, observed.problem_of(name) or _reason("Saving", f"Pod {name} is at work.")


def _condition(observed: Observed, kind: str, value: _ConditionValue) -> Condition:
    holds, why = value
    before = next((each for each in observed.status.conditions if each.type == kind), None)
    kept = before and (before.status == "True") == holds
    return Condition(
        type=kind,
        status="True" if holds else "False",
        reason=why.reason,
        message=why.message,
        observed_generation=observed.generation,
        last_transition_time=before.last_transition_time if before and kept else observed.now,
    )


def _metrics(observed: Observed, status: QueryStatus) -> dict[str, Any]:
    attempt, report = status.attempt, observed.report
    if not (attempt and attempt.outcome is None and report and report.ray_port):
        unknown = ("input_rows_per_second", "scheduling_delay", "advised_executors", "queries")
        return {"executors": 0, **dict.fromkeys(unknown)}
    return {
        "executors": report.executors,
        "wanted_executors": report.wanted_executors,
        "advised_executors": report.advised_executors,
        "input_rows_per_second": round(report.input_rows_per_s),
        "scheduling_delay": f"{report.scheduling_delay_s:.1f}s",
        "last_batch": report.last_batch or status.last_batch,
        "queries": report.queries or None,
    }
