"""Hadoop's settings for the clouds, which win over the manifest's and the machine's."""

from collections.abc import Mapping
from dataclasses import replace

from tailrace.driver.startup import launch
from tailrace.spark.connect.host import Host
from tailrace.spark.connect.settings import Settings
from tailrace.spec.loader import validated_as
from tailrace.spec.manifest import Spec
from tailrace.spec.storage import S3
from tailrace.storage import Storage

_S3_KEYS = {
    "access_key_id": ("s3a.access.key", "s3n.awsAccessKeyId", "s3.awsAccessKeyId"),
    "secret_access_key": ("s3a.secret.key", "s3n.awsSecretAccessKey", "s3.awsSecretAccessKey"),
    "session_token": ("s3a.session.token",),
}


def job_storage(host: Host, settings: Settings, spec: Spec, secrets: Mapping[str, str]) -> Storage:
    hadoop = _hadoop_settings(host, settings)

    def get(*names: str) -> str:
        return next(filter(None, (hadoop.get(f"fs.{name}") for name in names)), "")

    def starting(*starts: str) -> dict[str, str]:
        return {name: value.strip() for name, value in hadoop.items() if name.startswith(starts)}

    endpoint = get("s3a.endpoint")
    if endpoint and "://" not in endpoint:
        is_plain = get("s3a.connection.ssl.enabled").lower() == "false"
        endpoint = f"{'http' if is_plain else 'https'}://{endpoint}"
    given = {"endpoint": endpoint, "region": get("s3a.endpoint.region")}
    fields = spec.storage.s3.model_dump(by_alias=True) | {k: v for k, v in given.items() if v}
    s3 = validated_as(S3, fields, "fs.s3a.endpoint")
    keys = {name: value for name, names in _S3_KEYS.items() if (value := get(*names))}
    is_public = "Anonymous" in get("s3a.aws.credentials.provider").split(",")[0]
    # The job gave its own keys, so the machine need not have any.
    s3 = s3.model_copy(update={"anonymous": True}) if keys or is_public else s3
    spec = spec.model_copy(update={"storage": spec.storage.model_copy(update={"s3": s3})})
    storage = launch.storage_for(spec, host.folder, in_pod=host.runtime.in_pod, secrets=secrets)
    return replace(
        storage,
        s3=replace(storage.s3_access, carried=keys) if keys else storage.s3,
        azure=replace(storage.azure, hadoop=starting("fs.azure.")),
        gcs=replace(storage.gcs, hadoop=starting("fs.gs.", "google.cloud.")),
    )


def _hadoop_settings(host: Host, settings: Settings) -> dict[str, str]:
    own = settings.changed
    prefixed = {n.removeprefix("spark.hadoop."): v for n, v in own.items() if "hadoop." in n}
    return {name: v for layer in (prefixed, host.hadoop, own) for name, v in layer.items() if v}
