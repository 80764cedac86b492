import asyncio
import json

import pytest
import yaml
from tailrace import QueryError
from tailrace.driver.startup.launch import checked_query
from tailrace.spec import crd
from tailrace.spec.loader import load_manifest, validated
from tailrace.spec.status import Version
from tailrace_operator import worker_failures
from tailrace_operator.desired_spec import desired_spec_of
from tailrace_operator.names import Names
from tailrace_operator.observed import pod_of
from tailrace_operator.pods import PodPlan, build_pod
from tailrace_operator.resources import network_policy
from tailrace_operator.settings import Settings

from tests.support.local import run

SPEC = {"sources": [{"name": "t", "rate": {}}], "sql": "A", "checkpoint": {"location": "s3://b/c"}}
DEFAULTS = {"executors": {"requests": {"cpu": 1, "memory": "1Gi"}, "limits": {"memory": "4Gi"}}}
SETTINGS = Settings(namespace="n", pod_ip="", key_secret="k", image="ours", resources=DEFAULTS)


def pod(role, **fields):
    plan = PodPlan("name", role, Version(revision="r", image="ours", nonce=0), [])
    spec = validated({"spec": SPEC | fields}).spec
    return build_pod(plan, spec, Names("n", "q", "123456"), SETTINGS, "token")


def mounting(path, **volume):
    container = {"name": "tailrace", "volumeMounts": [{"name": "v", "mountPath": path}]}
    return {"spec": {"containers": [container], "volumes": [{"name": "v", **volume}]}}


def observed(status, policy="Never"):
    metadata = {"name": "p", "labels": {"tailrace.dev/worker": "1"}}
    return pod_of({"metadata": metadata, "spec": {"restartPolicy": policy}, "status": status})


def ended(code, reason="Error", message=""):
    state = {"terminated": {"exitCode": code, "reason": reason, "message": message}}
    return {"containerStatuses": [{"name": "tailrace", "state": state}]}


@pytest.mark.parametrize("path", ["crds/streamingqueries.yaml", "charts/tailrace/files/crd.yaml"])
def test_the_crd_is_current(repository, path):
    assert (repository / path).read_text() == crd.render(), "Run scripts/generate."


def test_the_crd_fits_the_annotation_in_which_kubectl_apply_keeps_it():
    text = json.dumps(yaml.safe_load(crd.render()), separators=(",", ":"))
    escapes = 5 * sum(map(text.count, "<>&"))  # Go writes each of these as six characters.
    assert len(text) + escapes < 256 * 1024


def test_the_chart_has_the_version_of_the_package(repository):
    chart = yaml.safe_load((repository / "charts/tailrace/Chart.yaml").read_text())
    assert f'\nversion = "{chart["appVersion"]}"' in (repository / "pyproject.toml").read_text()


@pytest.mark.parametrize("role", ["head", "executor"])
def test_the_exchange_is_open_to_the_querys_own_pods_and_to_no_others(role):
    policy = network_policy(Names("n", "q", "123456"), SETTINGS)["spec"]
    [any_port] = [rule["from"] for rule in policy["ingress"] if "ports" not in rule]
    assert any_port == [{"podSelector": policy["podSelector"]}]
    selected = policy["podSelector"]["matchLabels"].items()
    assert selected <= pod(role)["metadata"]["labels"].items()
    assert not selected <= Names("n", "other", "654321").selector(role).items()


def test_a_role_adds_to_the_shared_settings():
    gpu, spot = ({"key": key, "operator": "Exists"} for key in ("gpu", "spot"))
    settings = {
        "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "1"}],
        "serviceAccountName": "shared",
        "podTemplate": {"metadata": {"labels": {"team": "x"}}, "spec": {"tolerations": [spot]}},
        "executors": {
            "image": "with-cuda",
            "env": [{"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
            "resources": {"limits": {"nvidia.com/gpu": 1, "memory": "512Mi"}},
            "podTemplate": {"spec": {"tolerations": [gpu], "containers": [{"name": "side"}]}},
        },
    }
    head, executor = pod("head", **settings), pod("executor", **settings)
    ours, sidecar = executor["spec"]["containers"]
    assert (head["spec"]["containers"][0]["image"], ours["image"]) == ("ours", "with-cuda")
    assert (head["spec"]["tolerations"], executor["spec"]["tolerations"]) == ([spot], [spot, gpu])
    assert ours["resources"] == {
        "requests": {"cpu": 1},
        "limits": {"nvidia.com/gpu": 1, "memory": "512Mi"},
    }
    variables = [each for each in ours["env"] if each["name"] in "AB"]
    assert variables == [settings["env"][0], *settings["executors"]["env"]]
    assert executor["spec"]["serviceAccountName"] == "shared"
    assert executor["metadata"]["labels"]["team"] == "x"
    assert sidecar["securityContext"]["capabilities"] == {"drop": ["ALL"]}


def test_a_head_that_shares_its_node_s_loopback_gets_a_token_for_its_ui():
    for shares in (True, False):
        head = pod("head", podTemplate={"spec": {"hostNetwork": shares}})["spec"]["containers"][0]
        assert ("TAILRACE_UI_TOKEN" in [each["name"] for each in head["env"]]) == shares


def test_a_template_cannot_change_the_wiring():
    container = {"name": "tailrace", "env": [{"name": "RAY_AUTH_TOKEN", "value": ""}]}
    metadata = {
        "namespace": "kube-system",
        "labels": {"tailrace.dev/uid": "x"},
        "finalizers": ["f"],
    }
    template = {
        "metadata": metadata,
        "spec": {"restartPolicy": "Always", "containers": [container]},
    }
    changed, plain = pod("head", podTemplate=template), pod("head")
    for each in (changed, plain):
        each["spec"]["containers"][0]["env"].sort(key=lambda variable: variable["name"])
    assert changed == plain


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"podTemplate": mounting("/data", persistentVolumeClaim={"claimName": "c"})}, None),
        ({"podTemplate": mounting("/data/", nfs={})}, None),
        ({}, "own disk"),
        ({"podTemplate": mounting("/data", emptyDir={})}, "own disk"),
        ({"podTemplate": mounting("/data")}, "own disk"),
        ({"podTemplate": mounting("/dat", nfs={})}, "own disk"),
        ({"driver": {"podTemplate": mounting("/data", nfs={})}}, "own disk"),
        ({"podTemplate": {"spec": {"volumes": "v"}}}, "not shaped like a pod"),
        ({"podTemplate": {"tolerations": []}}, "below spec"),
    ],
)
def test_a_local_checkpoint_needs_a_volume_that_all_pods_share(fields, fault):
    found = desired_spec_of("q", SPEC | {"checkpoint": {"location": "/data/c"}} | fields).fault
    assert fault in found if fault else found is None


@pytest.mark.parametrize("path", ["/proc/self/environ", "/data/../etc", "file:///tmp"])
def test_a_source_cannot_read_the_pods_own_files(path):
    fields = {"sources": [{"name": "t", "files": {"path": path}}]}
    assert (
        "own disk"
        in desired_spec_of("q", SPEC | fields | {"podTemplate": mounting("/data", nfs={})}).fault
    )


def test_the_stored_manifest_means_what_the_spec_does(repository):
    given = yaml.safe_load((repository / "examples/kafka-to-parquet/query.yaml").read_text())[
        "spec"
    ]
    given["sql"] += "-- \x7f \u2028 \U0001f600"
    assert (
        validated(json.loads(desired_spec_of("q", given).manifest)).spec
        == validated({"spec": given}).spec
    )


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (ended(0, "Completed"), "code 0"),
        (ended(137, "OOMKilled"), "out of memory"),
        (ended(132), "AVX"),
        (
            ended(0, message='{"outcome": "Stopped"}') | {"reason": "Evicted", "message": "Disk"},
            "Disk",
        ),
        ({"phase": "Failed", "reason": "OutOfcpu", "message": "No room"}, "No room"),
    ],
)
def test_f22_only_the_drivers_own_word_means_completed(status, cause):
    termination = observed(status).termination
    assert termination.outcome != "Completed"
    assert cause in termination.message


def test_workers_that_a_node_keeps_rejecting_are_reported_and_slowed():
    rejected = observed(
        {"phase": "Failed", "reason": "OutOfcpu", "message": "No room"}, "OnFailure"
    )
    record = worker_failures.WorkerFailures()
    assert [event.message for event in record.note([rejected])] == ["Pod p: OutOfcpu: No room"]
    assert (record.note([rejected]), record.pause()) == ([], None)
    for pods in ([], [rejected]) * 5:
        record.note(pods)
    assert "No room" in record.pause().message


def test_a_worker_that_was_evicted_and_is_gone_is_reported_once():
    class Api:
        async def find(self, kind, namespace, query):
            return [{"involvedObject": {"name": name}, "message": "Disk"} for name in "pq"]

    record, told = worker_failures.WorkerFailures(), []
    for pods in ([observed({}, "OnFailure")], [], []):
        asyncio.run(record.read_evictions(Api(), "n", pods))
        told.append([event.message for event in record.note(pods)])
    assert told == [[], ["Pod p: Evicted: Disk"], []]


def test_computed_columns_mean_the_same_once_kubernetes_has_sorted_them(project):
    project.add([{"v": 1}])
    computed = {"z": "v + 1", "m": "z * 10", "a": "m + z"}
    source = project.source("v INT", computed=dict(sorted(computed.items())))
    assert run(project.spec(source, "SELECT z, m, a FROM t")).rows() == [(2, 20, 22)]

    ambiguous = project.spec(project.source("v INT", computed={"v": "v + 1", "a": "v"}))
    manifest = load_manifest({"spec": ambiguous})
    assert len(checked_query(manifest).columns) == 2
    with pytest.raises(QueryError, match="does not keep their order"):
        checked_query(manifest, in_pod=True)


def test_only_executors_ask_for_the_gpus_of_functions():
    functions = [{"name": "f", "module": "m", "returns": "INT", "gpus": 0.5}]
    for role, gpus in [("executor", 1), ("head", None)]:
        limits = pod(role, functions=functions)["spec"]["containers"][0]["resources"].get("limits")
        assert (limits or {}).get("nvidia.com/gpu") == gpus
