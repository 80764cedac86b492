"""Sessions of botocore that never ask the cloud's metadata address."""

from functools import cache
from typing import Any

import botocore.session
from botocore.loaders import create_loader

from tailrace.storage.credentials import AwsEnvironment

_WORKLOAD_PROVIDERS = ("assume-role-with-web-identity", "container-role")
_service_models = cache(create_loader)


def aws_session(region: str) -> Any:
    """The caller gives it keys, or a workload's identity."""
    session = botocore.session.Session()
    session.set_config_variable("region", region)
    # `auto` would query instance metadata.
    session.set_config_variable("defaults_mode", "standard")
    session.register_component("data_loader", _service_models())
    return session


def use_workload_identity(session: Any, aws: AwsEnvironment, section: str) -> None:
    aws.workload_identity(section)
    chain = session.get_component("credential_provider")
    chain.providers = [each for each in chain.providers if each.METHOD in _WORKLOAD_PROVIDERS]
