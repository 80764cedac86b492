"""Passwords that a job gives as options. Like a manifest's secrets, they are never in a spec."""

from collections.abc import Mapping

from tailrace.spec.connectors.options import ConnectorOptions
from tailrace.spec.variables import variables_for


def with_secrets(owner: str, options: ConnectorOptions, given: Mapping[str, str]) -> dict[str, str]:
    return {variables_for(options, setting, owner)[0]: value for setting, value in given.items()}
