"""Merges one pod template into another, much as `kubectl patch` does."""

from typing import Any

_KEYS = {"volumeMounts": "mountPath", "ports": "containerPort"}
_REPLACED = ("command", "args")


def merged(base: Any, *layers: Any) -> Any:
    for layer in layers:
        base = _merged(base, layer, "")
    return base


def _merged(base: Any, layer: Any, field: str) -> Any:
    if isinstance(base, dict) and isinstance(layer, dict):
        return base | {key: _merged(base.get(key), value, key) for key, value in layer.items()}
    if not (isinstance(base, list) and isinstance(layer, list)) or field in _REPLACED:
        return layer
    key, result = _KEYS.get(field, "name"), list(base)
    places = {_identity(item, key): index for index, item in enumerate(base)}
    for item in layer:
        if (index := places.get(_identity(item, key))) is None:
            result.append(item)
        else:
            # A variable or a volume has one source, so it is replaced and not merged.
            result[index] = item if field in ("env", "volumes") else _merged(base[index], item, "")
    return result


def _identity(item: Any, key: str) -> str:
    return repr(item[key] if isinstance(item, dict) and key in item else item)
