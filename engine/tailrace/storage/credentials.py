"""AWS settings from the manifest and the usual AWS variables and files.

A client is always told where its keys come from. By default it would query instance metadata, and
assume the role of the whole machine.
"""

import configparser
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tailrace.errors import QueryError
from tailrace.spec.storage import S3
from tailrace.storage.environment import variables

_KEYS = ("access_key_id", "secret_access_key", "session_token")
_WORKLOAD_IDENTITIES = (
    ("web_identity_token_file", "role_arn"),
    ("container_credentials_full_uri", "container_authorization_token_file"),
)


@dataclass(frozen=True, kw_only=True)
class S3Access:
    settings: S3
    endpoint: str | None
    region: str
    carried: dict[str, Any] | None = field(repr=False)
    """None in pods, which each have the keys, so that no key crosses the network."""

    def identity(self) -> dict[str, Any]:
        """obstore's settings for signing requests."""
        return self.carried or _identity(self.settings, in_pod=True)

    def config(self, bucket: str) -> dict[str, Any]:
        """All of obstore's settings, so that no variable decides where a request goes."""
        config = {"region": self.region, "skip_signature": False, "conditional_put": "etag"}
        if self.endpoint:
            config |= {"endpoint": self.endpoint, "endpoint_url_s3": self.endpoint}
            if not urlsplit(self.endpoint).netloc.startswith(f"{bucket}."):
                config["virtual_hosted_style_request"] = False
        return {f"aws_{name}": value for name, value in (config | self.identity()).items()}


class AwsEnvironment:
    """The variables, with those carried from the process that started the query, and the files."""

    def __init__(self, carried: Mapping[str, str] = {}) -> None:
        self._variables = {name.lower(): value for name, value in variables(carried).items()}

    def endpoint(self, service: str) -> str | None:
        older = ["endpoint"] if service == "s3" else []  # obstore's own name.
        return self._first("endpoint_url", f"endpoint_url_{service}", "endpoint_url", *older)

    def region(self) -> str:
        return self._first("region", "region", "default_region") or "us-east-1"

    def keys(self, owner: str = "") -> dict[str, str] | None:
        """The keys, all from one place: variables that end in the owner's name, plain ones, or the
        files."""
        ends = [
            end for end in (f"_{owner.lower()}", "") if f"aws_{_KEYS[0]}{end}" in self._variables
        ]
        holder, end = (self._variables, ends[0]) if ends else (self._profile(), "")
        keys = {name: value for name in _KEYS if (value := holder.get(f"aws_{name}{end}"))}
        return keys if keys.keys() >= set(_KEYS[:2]) else None

    def workload_identity(self, section: str) -> dict[str, str]:
        for names in _WORKLOAD_IDENTITIES:
            if all(f"aws_{name}" in self._variables for name in names):
                return {name: self._variables[f"aws_{name}"] for name in names}
        raise QueryError(
            f"{section}.workloadIdentity is set, but the pod was given no identity. Set "
            "spec.serviceAccountName to an account that has a role, by IRSA or EKS Pod Identity."
        )

    def _first(self, setting: str, *variables: str) -> str | None:
        values = (self._variables.get(f"aws_{name}") for name in variables)
        return next(filter(None, values), None) or self._profile().get(setting)

    def _profile(self) -> dict[str, str]:
        name = self._variables.get("aws_profile", "default")
        values: dict[str, str] = {}
        for variable, default in [
            ("aws_config_file", "~/.aws/config"),
            ("aws_shared_credentials_file", "~/.aws/credentials"),
        ]:
            path = Path(self._variables.get(variable, default)).expanduser()
            parser = configparser.RawConfigParser()
            try:
                parser.read(path, encoding="utf-8")
            except (configparser.Error, UnicodeError):
                # The parser's own message quotes the line, which may hold a key.
                raise QueryError(f"{path} is not a valid AWS settings file. Fix it.") from None
            for section in (f"profile {name}", name):
                values.update(parser[section] if parser.has_section(section) else {})
        return values


def s3_access(settings: S3, *, in_pod: bool = False) -> S3Access:
    aws, identity = AwsEnvironment(), _identity(settings, in_pod=in_pod)
    return S3Access(
        settings=settings,
        endpoint=settings.endpoint or aws.endpoint("s3"),
        region=settings.region or aws.region(),
        carried=None if in_pod else identity,
    )


def _identity(settings: S3, *, in_pod: bool) -> dict[str, Any]:
    if settings.anonymous:
        return {"skip_signature": True}
    if settings.workload_identity and in_pod:
        return AwsEnvironment().workload_identity("spec.storage.s3")
    if keys := AwsEnvironment().keys():
        return keys
    ways = (
        "Set spec.storage.s3.credentialsSecret or workloadIdentity"
        if in_pod
        else "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, put keys in ~/.aws/credentials"
    )
    raise QueryError(
        f"The query uses s3:// but no keys were found. {ways}, or set spec.storage.s3.anonymous "
        "for a public bucket."
    )
