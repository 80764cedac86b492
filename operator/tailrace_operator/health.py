"""Why an attempt is not processing input, and which pod or server is the cause."""

from tailrace.spec.durations import duration_s
from tailrace.spec.pod_api import CONTROL_PORT, WorkerRole
from tailrace.spec.status import Attempt, Problem

from tailrace_operator.observed import Observed

SILENCE_S = 10.0
_USUAL_SCALE_UP_S = 60.0


def find_problem(observed: Observed, attempt: Attempt) -> Problem | None:
    name, report = observed.names.head(attempt.number), observed.report
    head = observed.pods.get(name)
    if head and head.deadline:
        return Problem(reason="HeadStopping", message=f"Pod {name} is being deleted.")
    if observed.silent_s > SILENCE_S and (attempt.ready_at or (head and head.is_ready)):
        return Problem(
            reason="DriverUnreachable",
            message=f"The driver in pod {name} does not answer. If it is up, check that the "
            f"operator can reach its port {CONTROL_PORT}.",
        )
    if report is None or report.ray_port is None:
        starting = Problem(reason="HeadStarting", message=f"Pod {name} is starting.")
        return observed.problem_of(name) or starting
    if report.problem and report.problem.reason == "ReceiverStarting":
        return worker_problem(observed, attempt, "receiver") or report.problem
    if report.problem:
        return report.problem
    if report.executors == 0 and report.wanted_executors:
        problem = worker_problem(observed, attempt, "executor")
        if problem or not report.has_worked or report.stalled_s > _USUAL_SCALE_UP_S:
            return problem or Problem(reason="ExecutorsStarting", message="No executor is up yet.")
    if not report.has_worked:
        return Problem(reason="FirstBatch", message="The first batch is running.")
    if report.stalled_s > duration_s(observed.desired.live.restart.stall_timeout) / 4:
        return Problem(reason="Stalling", message="The current batch is taking a long time.")
    return None


def worker_problem(observed: Observed, attempt: Attempt, role: WorkerRole) -> Problem | None:
    workers = observed.report.workers if observed.report else {}
    names = (observed.names.worker(attempt.number, role, n) for n in workers if workers[n] == role)
    return next(filter(None, map(observed.problem_of, names)), None)
