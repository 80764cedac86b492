"""An executor or receiver pod: a Ray node that runs until the driver releases its worker."""

import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from tailrace.errors import QueryError
from tailrace.monitor.listener import log
from tailrace.pod.endpoint import send_control
from tailrace.pod.packages import install_requirements
from tailrace.runtime.cluster import join_as_worker_pod
from tailrace.spec.pod_api import TERMINATION_PATH, ControlRequest

_LOOK_EVERY_S = 0.2


def run_worker(head_ip: str, ray_port: int, number: int) -> None:
    # Before it has joined, it can exit at once. Process 1 has no default action for SIGTERM.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    try:
        install_requirements()
        is_up = join_as_worker_pod(head_ip, ray_port, number)
    except QueryError as error:
        with suppress(OSError):
            Path(TERMINATION_PATH).write_text(error.public)
        raise
    asked_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: asked_to_stop.set())
    log.info("Worker %d has joined the head at %s.", number, head_ip)
    while is_up() and not asked_to_stop.is_set():
        time.sleep(_LOOK_EVERY_S)
    if not asked_to_stop.is_set():
        raise QueryError("This pod's Ray node has stopped, or has lost its head.")
    while is_up() and _is_needed(head_ip, number):
        time.sleep(_LOOK_EVERY_S)


def _is_needed(head_ip: str, number: int) -> bool:
    """Asks the driver. The request also tells the driver to drain this pod."""
    report = send_control(head_ip, ControlRequest(leaving=[number]))
    return report is not None and number in report.workers
