import asyncio
import secrets
from contextlib import contextmanager

import pytest
from tailrace_operator import manager
from tailrace_operator.settings import Settings

from tests.support.cluster.api import path
from tests.support.cluster.user import CHART, manifest

pytestmark = pytest.mark.timeout(600)
DORMANT = {
    "sources": [{"name": "t", "rate": {}}],
    "sql": "SELECT value FROM t",
    "checkpoint": {"location": "s3://tailrace/none"},
    "image": "localhost/no-such-image:1",
}


def may(user, verb, resource, namespace):
    account = f"--as=system:serviceaccount:{user.namespace}:tailrace-operator"
    answer = user.run("kubectl", "auth", "can-i", verb, resource, account, f"-n={namespace}")
    return {"yes": True, "no": False}[answer.stdout.split()[0]]


def admits(policy, pod, port):
    """Whether a NetworkPolicy lets in a pod of its own namespace."""

    def selects(peer):
        labels = peer.get("podSelector", {}).get("matchLabels", {})
        return labels.items() <= pod["metadata"]["labels"].items()

    return any(
        any(map(selects, rule["from"]))
        and port in [p["port"] for p in rule.get("ports", [{"port": port}])]
        for rule in policy["spec"]["ingress"]
    )


def phase(user, namespace, name):
    found = user.api.get(path("streamingqueries", namespace, name))
    return found.get("status", {}).get("phase")


@contextmanager
def another_namespace(user):
    name = f"tailrace-test-{secrets.token_hex(3)}"
    user.add_namespace(name)
    try:
        yield name
    finally:
        user.kubectl("delete", "namespace", name, "--ignore-not-found", "--wait=false")


def apply_in(user, namespace, **changes):
    body = manifest("dormant", DORMANT | changes, namespace=namespace)
    user.api.call("POST", path("streamingqueries", namespace), body)


def test_a_query_is_shut_to_others_and_its_pods_have_no_rights(user, apply):
    # The namespace enforces the `restricted` level, so a pod that exists has passed it.
    query = apply()
    query.wait_for("Ready")
    pods, selector = query.pods(), f"tailrace.dev/query={query.name}"
    [head], [executor] = query.pods("head").values(), query.pods("executor").values()
    for pod in pods.values():
        assert not any("projected" in volume for volume in pod["spec"]["volumes"])
    status, _ = user.tool("fetch", f"http://{head['status']['podIP']}:8080/control", "{}")
    assert status in (401, None)  # The second, where the network enforces the policy.

    [policy] = user.api.items("networkpolicies", user.namespace, labelSelector=selector)
    assert (
        policy["spec"]["podSelector"]["matchLabels"].items() <= head["metadata"]["labels"].items()
    )
    ray_port = int(executor["spec"]["containers"][0]["args"][1])
    stranger = user.api.get(path("pods", user.namespace, "toolbox"))
    assert [
        [admits(policy, pod, port) for port in (ray_port, 8080, 9090)]
        for pod in (executor, user.operator_pod(), stranger)
    ] == [[True, True, True], [False, True, True], [False, False, True]]
    assert not {"finalizers"} & query.get()["metadata"].keys()
    for verb, resource in [("get", "secrets"), ("list", "secrets"), ("patch", "streamingqueries")]:
        assert not may(user, verb, resource, user.namespace)


def test_f23_a_namespace_goes_without_the_operator(user):
    with another_namespace(user) as namespace:
        apply_in(user, namespace)
        user.wait(lambda: user.api.items("pods", namespace), "its pod")
        with user.without_operator():
            user.kubectl("delete", "namespace", namespace, "--timeout=150s")
        assert user.api.get(path("namespaces", None, namespace)) is None


def test_f24_an_operator_can_be_confined_and_needs_no_watch(user, monkeypatch):
    names = "/spec/names/shortNames"
    outdated = f'[{{"op": "remove", "path": "{names}"}}]'
    user.kubectl("patch", "crd", "streamingqueries.tailrace.dev", "--type=json", "-p", outdated)
    upgrade = ["upgrade", "tailrace", CHART, "--reuse-values", "--wait"]
    with another_namespace(user) as inside, another_namespace(user) as outside:
        with another_namespace(user) as deleted:
            user.helm(*upgrade, f'--set-json=watchNamespaces=["{deleted}", "{inside}"]')
        user.wait(lambda: not may(user, "list", "pods", deleted), "the loss of a namespace")
        try:
            crd = user.kubectl("get", "crd", "streamingqueries.tailrace.dev", "-o=yaml")
            assert "- sq" in crd
            assert [may(user, "create", "pods", each) for each in (inside, outside)] == [
                True,
                False,
            ]
            for namespace in (outside, inside):
                apply_in(user, namespace)
            user.wait(lambda: user.api.items("pods", inside), "the pod of the watched query")
            assert phase(user, outside, "dormant") is None
            asyncio.run(f24_with_a_watch_that_says_nothing(user, outside, monkeypatch))
        finally:
            user.helm(*upgrade, "--set-json=watchNamespaces=[]")


async def f24_with_a_watch_that_says_nothing(user, namespace, monkeypatch):
    """The operator's core, without kopf, still notices a change, and says when it is stuck."""
    monkeypatch.setattr(
        "kubernetes.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION", str(user.kubeconfig)
    )
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setattr(manager, "LIST_EVERY_S", 0.5)
    own = {"namespace": user.namespace, "key_secret": "tailrace-operator", "pod_ip": ""}
    deaf = manager.Manager(Settings(image="unused", watched_namespaces=(namespace,), **own))

    async def wait_for(wanted):
        await asyncio.to_thread(
            user.wait, lambda: phase(user, namespace, "dormant") == wanted, wanted
        )

    await deaf.start()
    try:
        await wait_for("Starting")
        url = path("streamingqueries", namespace, "dormant")
        user.api.call("PATCH", url, {"spec": {"suspend": True}})
        await wait_for("Suspended")
        deaf.require_alive()
    finally:
        await deaf.stop()
    monkeypatch.setattr(manager, "STUCK_AFTER_S", 0)
    with pytest.raises(TimeoutError):
        deaf.require_alive()
