"""Checks the syntax and requirements of the user's Python, without running it."""

from importlib.metadata import PackageNotFoundError, version

from packaging.requirements import InvalidRequirement, Requirement

from tailrace.errors import Refused
from tailrace.spec.loader import Manifest
from tailrace.spec.manifest import Spec
from tailrace.spec.python import require_valid_python


def missing_requirements(spec: Spec) -> list[str]:
    return [text for code in spec.code for text in code.requirements if not is_installed(text)]


def require_installed(spec: Spec) -> None:
    if missing := missing_requirements(spec):
        listed = " ".join(f"'{text}'" for text in missing)
        raise Refused(f"The query's requirements are not all here. Run: pip install {listed}")


def check_job(manifest: Manifest) -> None:
    assert manifest.spec.python
    require_valid_python(manifest.folder / manifest.spec.python.file, "spec.python.file")


def is_installed(text: str) -> bool:
    try:
        wanted = Requirement(text)
        return wanted.specifier.contains(version(wanted.name), prereleases=True)
    except PackageNotFoundError:
        return False
    except InvalidRequirement:
        raise Refused(f"The requirement {text} is not valid. Write it like name>=1.5.") from None
