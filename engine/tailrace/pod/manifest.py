"""The manifest that the operator mounts in head and check pods."""

import json
from dataclasses import replace
from pathlib import Path

from tailrace.errors import QueryError, Refused
from tailrace.pod.packages import install_requirements
from tailrace.spec.loader import Manifest, load_manifest
from tailrace.spec.pod_api import CODE_PATH, MANIFEST_PATH


def mounted_manifest() -> Manifest:
    """Loads the manifest, and installs its requirements."""
    try:
        manifest = load_manifest(json.loads(Path(MANIFEST_PATH).read_bytes()))
    except QueryError as error:
        raise Refused(f"{error} The pod's image may be older than the operator's.") from None
    install_requirements()
    return replace(manifest, folder=Path(CODE_PATH)) if Path(CODE_PATH).is_dir() else manifest
