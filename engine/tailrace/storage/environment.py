"""The variables that the clouds' clients see."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_AWS_NOT_INHERITED = (
    *("access_key_id", "secret_access_key", "session_token", "token"),
    *("force_credential_load", "s3_locking_provider"),
)
_ALL_GIVEN = {"azure_": ("AZURE_",), "google_": ("GOOGLE_", "SERVICE_ACCOUNT")}
_ENVIRONMENT = threading.Lock()


def variables(carried: Mapping[str, str] = {}) -> dict[str, str]:
    """This process's variables, and those carried from the one that started the query."""
    # A Secret made from a file often ends in a newline.
    return {name: v.strip() for name, v in {**os.environ, **carried}.items() if v.strip()}


@contextmanager
def without_other_keys(config: Mapping[str, Any]) -> Iterator[None]:
    """Hides unwanted variables from native code while a client is made. obstore reads each that it
    is not given, and there is no value that means "none"."""
    if not (hidden := _unwanted(config)):
        yield
        return
    with _ENVIRONMENT:
        for name in hidden:
            os.unsetenv(name)
        try:
            yield
        finally:
            for name in hidden.intersection(os.environ):
                os.putenv(name, os.environ[name])


def _unwanted(config: Mapping[str, Any]) -> set[str]:
    for cloud, starts in _ALL_GIVEN.items():
        if any(name.startswith(cloud) for name in config):
            return {name for name in os.environ if name.startswith(starts)}
    absent = {f"AWS_{name.upper()}" for name in _AWS_NOT_INHERITED if f"aws_{name}" not in config}
    return absent.intersection(os.environ)
