"""What the operator gives a pod so that it can reach Azure and GCS."""

from tailrace.spec.loader import validated
from tailrace.spec.status import Version
from tailrace_operator.names import Names
from tailrace_operator.pods import PodPlan, build_pod
from tailrace_operator.settings import Settings

SPEC = {"sources": [{"name": "t", "rate": {}}], "sql": "A", "checkpoint": {"location": "gs://b/c"}}


def pod_with(**storage):
    plan = PodPlan("name", "executor", Version(revision="r", image="ours", nonce=0), [])
    settings = Settings(namespace="n", pod_ip="", key_secret="k", image="ours")
    spec = validated({"spec": SPEC | {"storage": storage}}).spec
    return build_pod(plan, spec, Names("n", "q", "123456"), settings, "token")


def test_only_a_pod_that_wants_azures_identity_has_its_label():
    label = "azure.workload.identity/use"
    assert pod_with(azure={"workloadIdentity": True})["metadata"]["labels"][label] == "true"
    assert label not in pod_with()["metadata"]["labels"]


def test_the_secrets_keys_become_variables():
    pod = pod_with(azure={"credentialsSecret": "a"}, gcs={"credentialsSecret": "g"})
    given = {each["name"]: each.get("valueFrom") for each in pod["spec"]["containers"][0]["env"]}
    for name, secret, optional in [
        ("AZURE_STORAGE_SAS_TOKEN", "a", True),
        ("GOOGLE_SERVICE_ACCOUNT_KEY", "g", False),
    ]:
        assert given[name] == {"secretKeyRef": {"name": secret, "key": name, "optional": optional}}
