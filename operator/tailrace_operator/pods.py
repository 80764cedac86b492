"""The pods of a query, as they should be. Pure functions of the spec and the settings."""

import math
from copy import deepcopy
from dataclasses import dataclass, field

from tailrace.spec import pod_api, pod_ports
from tailrace.spec.manifest import Spec
from tailrace.spec.operations import PodSettings, Resources, Role
from tailrace.spec.status import Version
from tailrace.spec.variables import secret_variables

from tailrace_operator.names import CONTAINER, ROLE_LABEL, Names
from tailrace_operator.pod_template import merged
from tailrace_operator.settings import Json, Settings

GRACE_S = 120
MALFORMED = (KeyError, TypeError, AttributeError, IndexError)
BAD_TEMPLATE = (
    "A podTemplate is not shaped like a pod. It takes `metadata` and `spec`, in which containers "
    "and volumes are lists of mappings, each with a name."
)
_SECTIONS = {
    "head": "driver",
    "check": "driver",
    "savepoint": "driver",
    "executor": "executors",
    "receiver": "receivers",
}
# Azure's webhook gives a token only to pods with this label.
_AZURE_IDENTITY = {"azure.workload.identity/use": "true"}
_RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
}


@dataclass(frozen=True)
class PodPlan:
    name: str
    role: Role
    version: Version
    arguments: list[str]
    labels: dict[str, str] = field(default_factory=dict)


def _section(spec: Spec, role: Role) -> str:
    """A check that may rebuild state does an executor's work."""
    may_rebuild = spec.checkpoint and spec.checkpoint.on_incompatible_change == "rebuild"
    return "executors" if role == "check" and may_rebuild and not spec.python else _SECTIONS[role]


def user_template(spec: Spec, role: Role) -> Json:
    """The user's pod template for a role. The role's settings override the shared ones."""
    layers = (spec, getattr(spec, _section(spec, role)))
    template: Json = merged({}, *(t for each in layers for t in (_short(each), each.pod_template)))
    return template


def _short(settings: PodSettings) -> Json:
    """The shorthand fields, such as `resources`, as a pod template."""
    fields = {"image", "env", "resources"}
    container = settings.model_dump(include=fields, by_alias=True, exclude_defaults=True)
    account = settings.service_account_name
    pod = {"serviceAccountName": account} if account else {}
    return {"spec": pod | {"containers": [{"name": CONTAINER, **container}]}}


def build_pod(plan: PodPlan, spec: Spec, names: Names, settings: Settings, token: str) -> Json:
    """`token` names the Secret. A template can change the defaults, but not the wiring."""
    template = deepcopy(user_template(spec, plan.role))
    pod: Json = merged(_defaults(plan, settings), template, _wiring(plan, spec, names, token))
    containers = pod["spec"]["containers"]
    if not pod["spec"].get("hostNetwork"):
        containers[0]["env"].append({"name": pod_ports.FIXED_VARIABLE, "value": "1"})
    elif plan.role == "head":
        # On the host's network, its loopback is the node's, which other pods may share.
        secret = {"secretKeyRef": {"name": token, "key": "token"}}
        ui_token = {"name": pod_api.UI_TOKEN_VARIABLE, "valueFrom": secret}
        containers[0]["env"] = merged([ui_token], containers[0]["env"])
    defaults = getattr(settings.resources, _section(spec, plan.role))
    containers[0]["resources"] = _resources(containers[0].get("resources", {}), defaults)
    if spec.gpus and plan.role == "executor":
        limits = containers[0]["resources"].setdefault("limits", {})
        if not any(name.endswith("/gpu") for name in limits):
            limits["nvidia.com/gpu"] = math.ceil(spec.gpus)
    for container in (*containers, *pod["spec"].get("initContainers", ())):
        container["securityContext"] = _RESTRICTED | container.get("securityContext", {})
    identity = _AZURE_IDENTITY if spec.storage.azure.workload_identity else {}
    ours = names.metadata(plan.name, plan.labels | identity | {ROLE_LABEL: plan.role})
    theirs = {key: pod["metadata"].get(key, {}) for key in ("labels", "annotations")}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": merged(theirs, ours),
        "spec": pod["spec"],
    }


def _resources(given: Json, defaults: Resources) -> Json:
    """A resource that the user names gets no default, which could clash with the user's amount."""
    named = {name for amounts in given.values() if isinstance(amounts, dict) for name in amounts}
    unnamed = {
        kind: {name: amount for name, amount in amounts.items() if name not in named}
        for kind, amounts in defaults.model_dump().items()
    }
    resources: Json = merged(unnamed, given)
    return resources


def _defaults(plan: PodPlan, settings: Settings) -> Json:
    container = {
        "name": CONTAINER,
        "image": plan.version.image,
        "imagePullPolicy": settings.image_pull_policy,
        # The pod's user id may have no name, and many libraries ask for one.
        "env": [{"name": "HOME", "value": "/tmp"}, {"name": "USER", "value": "tailrace"}],
        "securityContext": {"readOnlyRootFilesystem": True},
        "volumeMounts": [
            {"name": "tailrace-tmp", "mountPath": "/tmp"},
            {"name": "tailrace-shm", "mountPath": "/dev/shm"},
        ],
    }
    security: Json = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    if settings.fs_group:  # A new disk belongs to root.
        security |= {"fsGroup": settings.fs_group, "fsGroupChangePolicy": "OnRootMismatch"}
    pod = {
        "containers": [container],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": list(settings.image_pull_secrets),
        "securityContext": security,
        "terminationGracePeriodSeconds": GRACE_S,
        "volumes": [
            {"name": "tailrace-tmp", "emptyDir": {}},
            {"name": "tailrace-shm", "emptyDir": {"medium": "Memory", "sizeLimit": "256Mi"}},
        ],
    }
    annotations = {
        "kubectl.kubernetes.io/default-container": CONTAINER,
        # The cluster autoscaler spares a pod with an emptyDir, or with an owner that it does not
        # know. Ours hold only caches.
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
    }
    return {"metadata": {"annotations": annotations}, "spec": pod}


def _wiring(plan: PodPlan, spec: Spec, names: Names, token: str) -> Json:
    is_worker = plan.role in ("executor", "receiver")
    sources = {
        pod_api.POD_IP_VARIABLE: {"fieldRef": {"fieldPath": "status.podIP"}},
        pod_api.MEMORY_VARIABLE: {"resourceFieldRef": {"resource": "limits.memory"}},
        pod_api.TOKEN_VARIABLE: {"secretKeyRef": {"name": token, "key": "token"}},
        **{
            each.name: {
                "secretKeyRef": {"name": each.secret, "key": each.key, "optional": each.optional}
            }
            for each in secret_variables(spec)
        },
    }
    container: Json = {
        "name": CONTAINER,
        "command": ["tailrace", "pod", "worker" if is_worker else plan.role],
        "args": plan.arguments,
        "env": [{"name": name, "valueFrom": source} for name, source in sources.items()],
        "terminationMessagePath": pod_api.TERMINATION_PATH,
        "terminationMessagePolicy": "File",
    }
    # The kubelet restarts workers, but only the operator decides whether a head restarts.
    pod: Json = {"containers": [container], "restartPolicy": "OnFailure" if is_worker else "Never"}
    container["volumeMounts"], pod["volumes"] = [], []
    codes = [] if plan.role == "savepoint" else spec.code  # Old code's ConfigMap may be gone.
    if config_maps := sorted({code.config_map for code in codes if code.config_map}):
        files = {"sources": [{"configMap": {"name": name}} for name in config_maps]}
        container["volumeMounts"].append({"name": "tailrace-code", "mountPath": pod_api.CODE_PATH})
        pod["volumes"].append({"name": "tailrace-code", "projected": files})
    if requirements := [text for code in codes for text in code.requirements]:
        listed = "\n".join(requirements)
        container["env"].append({"name": pod_api.REQUIREMENTS_VARIABLE, "value": listed})
    if not is_worker:
        folder = pod_api.MANIFEST_PATH.rpartition("/")[0]
        config_map = {"name": names.config_map(plan.version.revision)}
        container["volumeMounts"].append({"name": "tailrace-query", "mountPath": folder})
        pod["volumes"].append({"name": "tailrace-query", "configMap": config_map})
    if plan.role == "head":
        container["ports"] = [
            {"name": "control", "containerPort": pod_api.CONTROL_PORT},
            {"name": "metrics", "containerPort": pod_api.METRICS_PORT},
        ]
        container["readinessProbe"] = {"tcpSocket": {"port": "metrics"}, "periodSeconds": 3}
    return {"spec": pod}
