"""The operator under 200 queries: scripts/isolated python -m tests.bench.many_queries.

The operator and the control plane are real. Two cores cannot run 200 Ray clusters, so the queries'
pods go to a node that only says that they run, and answers for their drivers.
"""

import json
import re
import tempfile
import threading
import time
import urllib.request
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from statistics import median

from tailrace.spec.pod_api import CONTROL_PORT, ControlRequest, DriverReport
from tailrace.spec.status import LastBatch

from tests.support.cluster.agent import register
from tests.support.cluster.api import Refusal, path
from tests.support.cluster.control_plane import HOST_IP, running_cluster
from tests.support.cluster.user import CHART, User, manifest
from tests.support.servers import wait_until

QUERIES, NAMESPACE, NODE, STEADY_S = 200, "default", "hollow", 60
SPEC = {
    "sources": [{"name": "t", "rate": {}}],
    "sql": "SELECT value FROM t",
    "checkpoint": {"location": "s3://none/none"},
    "podTemplate": {"spec": {"nodeName": NODE}},
}


class HollowNode:
    def __init__(self, api):
        self._api, self.polls = api, defaultdict(list)
        register(api, NODE)
        node = self

        class Driver(BaseHTTPRequestHandler):
            def do_POST(self):
                node.polls[self.headers["Authorization"]].append(time.monotonic())
                body = self.rfile.read(int(self.headers["Content-Length"]))
                report = (
                    _report(ControlRequest.model_validate_json(body)).model_dump_json().encode()
                )
                self.send_response_only(200)
                self.send_header("Content-Length", str(len(report)))
                self.end_headers()
                self.wfile.write(report)

        class Server(ThreadingHTTPServer):
            request_queue_size = 1024

        for work in (Server((HOST_IP, CONTROL_PORT), Driver).serve_forever, self._play_kubelet):
            threading.Thread(target=work, daemon=True).start()

    def _play_kubelet(self):
        for kind, pod in self._api.watch("pods", fieldSelector=f"spec.nodeName={NODE}"):
            url = path("pods", NAMESPACE, pod["metadata"]["name"])
            with suppress(Refusal):
                if kind != "DELETED" and "deletionTimestamp" in pod["metadata"]:
                    self._api.call("DELETE", url, gracePeriodSeconds=0)
                elif kind == "ADDED":
                    self._api.call("PATCH", f"{url}/status", {"status": _pod_status(pod)})


def _pod_status(pod):
    state = {"running": {}}
    if pod["metadata"]["labels"]["tailrace.dev/role"] == "check":
        state = {"terminated": {"exitCode": 0, "message": json.dumps({"outcome": "Completed"})}}
    container = {
        "name": "tailrace",
        "image": "",
        "imageID": "",
        "restartCount": 0,
        "ready": True,
        "state": state,
    }
    ready = [{"type": "Ready", "status": "True"}]
    return {
        "phase": "Running",
        "podIP": HOST_IP,
        "conditions": ready,
        "containerStatuses": [container],
    }


def _report(control):
    size, now = control.scaling.replicas, datetime.now(UTC)
    return DriverReport(
        ray_port=1,
        workers=dict.fromkeys(range(1, size + 1), "executor"),
        has_worked=True,
        executors=size,
        wanted_executors=size,
        last_batch=LastBatch(number=1, time=now, input_rows=1, output_rows=1, duration_ms=1),
    )


class Queries:
    """Follows them by one watch, so that measuring adds little load."""

    def __init__(self, api):
        self.api, self.seen = api, {}
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self):
        while True:
            for _, query in self.api.watch("streamingqueries", NAMESPACE):
                self.seen[query["metadata"]["name"]] = query

    def statuses(self):
        return [query.get("status", {}) for query in list(self.seen.values())]

    def edit(self, name, spec):
        url = path("streamingqueries", NAMESPACE, name)
        return self.api.call("PATCH", url, {"spec": spec})["metadata"]["generation"]

    def time_until_ready(self, what, change, also=lambda status: True):
        def done():
            ready = [s for s in self.statuses() if s.get("phase") == "Running" and also(s)]
            return len(ready) == QUERIES and all(
                s["conditions"][0]["status"] == "True" for s in ready
            )

        began = time.monotonic()
        for n in range(QUERIES):
            change(f"q{n}")
        wait_until(done, what, timeout=600, every=0.1)
        print(f"{what}: all were Ready {time.monotonic() - began:.1f} s after the first request.")


def operator_metric(user, name):
    url = f"http://{user.operator_pod()['status']['podIP']}:9090/metrics"
    text = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read().decode()
    return float(re.search(rf"^{name} (.+)$", text, re.MULTILINE)[1])


def steady_state(user, queries, node):
    node.polls.clear()
    cpu_s, began = operator_metric(user, "process_cpu_seconds_total"), time.monotonic()
    reactions, ages = [], []
    for n in range(STEADY_S):
        asked_at, name = time.monotonic(), f"q{n}"
        generation = queries.edit(name, {"restart": {"backoff": "3s"}})
        wait_until(
            lambda n=name, g=generation: queries.seen[n]["status"]["observedGeneration"] == g, "it"
        )
        reactions.append(time.monotonic() - asked_at)
        oldest = min(datetime.fromisoformat(s["lastBatch"]["time"]) for s in queries.statuses())
        ages.append((datetime.now(UTC) - oldest).total_seconds())
        time.sleep(max(0, asked_at + 1 - time.monotonic()))
    cores = (operator_metric(user, "process_cpu_seconds_total") - cpu_s) / (
        time.monotonic() - began
    )
    gaps = [b - a for times in list(node.polls.values()) for a, b in pairwise(times)]
    megabytes = operator_metric(user, "process_resident_memory_bytes") / 2**20
    print(f"{STEADY_S} s with an edit each second: {cores:.2f} cores, {megabytes:.0f} MiB.")
    print(
        f"  An edit was observed in {median(reactions):.2f} s, and at worst {max(reactions):.2f} s."
    )
    print(f"  Drivers were polled every {median(gaps):.1f} s, and at worst {max(gaps):.1f} s.")
    print(f"  The oldest figures in a status were {max(ages):.1f} s old.")


def main():
    with tempfile.TemporaryDirectory() as folder, running_cluster(folder) as kubeconfig:
        user = User(kubeconfig, NAMESPACE)
        user.helm("install", "tailrace", CHART, "--wait")
        api, node, queries = user.api, HollowNode(user.api), Queries(user.api)
        url = path("streamingqueries", NAMESPACE)
        queries.time_until_ready(
            "Created", lambda name: api.call("POST", url, manifest(name, SPEC))
        )
        time.sleep(5)
        steady_state(user, queries, node)
        queries.time_until_ready(
            "SQL changed",
            lambda name: queries.edit(name, {"sql": "SELECT value + 1 FROM t"}),
            lambda status: status["attempt"]["number"] == 2,
        )
        print(f"Errors: {operator_metric(user, 'tailrace_operator_errors_total'):.0f}.")
        user.kill(user.operator_pod()["metadata"]["name"])
        queries.time_until_ready(
            "Operator killed, and all scaled",
            lambda name: queries.edit(name, {"executors": {"replicas": 2}}),
            lambda status: status["executors"] == 2,
        )
        print(f"Restarts of any query: {sum(status['restarts'] for status in queries.statuses())}.")
        threading.excepthook = lambda _: None  # The watches are about to lose their server.


if __name__ == "__main__":
    main()
