"""How a connector gets the user's objects. They may hold passwords, so they travel as a secret."""

import base64
import pickle
from typing import Any

from tailrace.errors import Refused
from tailrace.spec.inputs import Source, Table
from tailrace.spec.sinks import Sink
from tailrace.spec.variables import variables_for
from tailrace.storage import Storage

_SECRET = "PYTHON"


def as_text(value: Any) -> str:
    return base64.b64encode(pickle.dumps(value)).decode()


def from_text(text: str) -> Any:
    return pickle.loads(base64.b64decode(text))


def carry(connector: str, name: str, value: Any, secrets: dict[str, str]) -> dict[str, Any]:
    """The fields of a source, table or sink."""
    secrets[_SECRET] = as_text(value)
    return {"custom": {"type": connector, "options": {"name": name}, "secretKeys": [_SECRET]}}


def carried(owner: str, spec: Source | Table | Sink, storage: Storage) -> Any:
    assert spec.custom
    if not (text := storage.secrets.get(variables_for(spec.custom, _SECRET, owner)[0])):
        raise Refused(f"The connector {spec.custom.type} is only for PySpark jobs.")
    return from_text(text)
