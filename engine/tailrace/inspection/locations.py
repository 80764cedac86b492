"""Finds the checkpoint or savepoint that a command's argument refers to."""

import json
from pathlib import Path

from tailrace.checkpoint.log import COMMITS, METADATA, SAVEPOINT
from tailrace.errors import QueryError, suggest
from tailrace.inspection.reader import Checkpoint
from tailrace.spec.loader import Manifest, load_manifest
from tailrace.spec.pod_api import MANIFEST_PATH
from tailrace.spec.storage import Storage as StorageSettings
from tailrace.storage import Storage, Store

_FRESH_STARTS = "fresh-starts"


def locate(given: str, query: str | None = None) -> Checkpoint:
    """`query` chooses among the checkpoints of a Python job."""
    manifest, location, letters = None, given, None
    if given == MANIFEST_PATH or ("://" not in given and Path(given).is_file()):
        manifest = (given == MANIFEST_PATH and _mounted()) or load_manifest(given)
        if not manifest.spec.checkpoint:
            raise QueryError(f"{given} has no spec.checkpoint. Give the checkpoint's folder.")
        location, letters = manifest.spec.checkpoint.location, manifest.spec.dead_letters
    folders = [letters.files.path] if letters and letters.files else []
    storage = storage_of([location, *folders], manifest)
    return Checkpoint(storage, _chosen(storage.open(location), query), letters)


def storage_of(paths: list[str], manifest: Manifest | None = None) -> Storage:
    """In a head pod, a cloud is reached as the pod's query reaches it."""
    mounted = _mounted()
    settings = known.spec.storage if (known := manifest or mounted) else StorageSettings()
    folder = manifest.folder if manifest else Path.cwd()
    return Storage.for_paths(paths, settings, folder, in_pod=bool(mounted))


def _mounted() -> Manifest | None:
    path = Path(MANIFEST_PATH)
    return load_manifest(json.loads(path.read_bytes())) if path.is_file() else None


def _chosen(root: Store, query: str | None) -> str:
    if not query and not root.entries(_FRESH_STARTS) and _is_one(root):
        return root.url
    found: dict[str, str] = {}
    entries = root.entries(enter=lambda key: "/" not in key or _FRESH_STARTS in key.split("/")[-2:])
    for *parts, name in sorted(entry.key.split("/") for entry in entries):
        # A DStream job that starts afresh has a folder for each start. The last is in use.
        label = parts[:-2] if parts[-2:-1] == [_FRESH_STARTS] else parts
        if name == METADATA and len(label) < 2:
            url = "/".join([root.url, *parts])
            found["".join(label)] = max(url, found.get("".join(label), ""))
    if (query or "") in found:
        return found[query or ""]
    if not found:
        raise QueryError(f"There is no checkpoint at {root.url}. Check the path.")
    if not query and len(found) == 1:
        return found.popitem()[1]
    problem = f"has no query named {query}" if query else "holds several queries"
    raise QueryError(f"{root.url} {problem}. Name one with --query.{suggest(query or '', found)}")


def _is_one(store: Store) -> bool:
    return bool(store.stat(METADATA) or store.stat(SAVEPOINT) or store.entries(COMMITS))
