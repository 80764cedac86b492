"""The base of the manifest's models, and the kinds of value that many of their fields share."""

import os
import re
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

from tailrace.errors import excerpt, suggest
from tailrace.spec.cel import Schema
from tailrace.spec.durations import duration_us
from tailrace.spec.paths import AZURE_CONTAINER, plain_path


def _duration(value: Any) -> str:
    text = "0s" if str(value) == "0" else str(value)
    if duration_us(text) < 0:
        raise ValueError("must not be negative.")
    return text


def _above_zero(text: str) -> str:
    if not duration_us(text):
        raise ValueError("must be longer than zero.")
    return text


def no_password(url: str | None) -> str | None:
    rest = re.sub(AZURE_CONTAINER, "abfss://", url or "", flags=re.I)
    if re.match(r"\w+://[^/]*@|\w+://[^/:]*:[^@]*@", rest):
        raise ValueError(
            "must not hold a user name or password. Put S3 keys in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY."
        )
    return url


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _location(path: str) -> str:
    plain_path(path)
    return path  # As it was written, which is how a checkpoint knows it.


def matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str | None) -> str | None:
        if text is not None and not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


def _instant(value: object) -> str:
    try:
        time = datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError("must be a time, such as 2024-03-01T13:00:00Z.") from None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).isoformat()


def lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Duration = Annotated[str, BeforeValidator(_duration)]
Instant = Annotated[str, BeforeValidator(_instant)]
Location = Annotated[
    str, BeforeValidator(_path_as_text), AfterValidator(no_password), AfterValidator(_location)
]
Period = Annotated[Duration, AfterValidator(_above_zero)]
TimeZone = Annotated[
    str, matching(r"[\w+:/-]{1,64}", "must be a zone such as Europe/Paris, or +05:30.")
]
ObjectName = Annotated[
    str,
    matching(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "is not a valid name in Kubernetes."),
]


class Model(BaseModel):
    # Built on first use, since most processes import many more models than they validate.
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True
    )
    misplaced_fields: ClassVar[tuple[str, ...]] = ()
    """Fields of the enclosing mapping that users often put in this one."""
    crd_fields: ClassVar[dict[str, Schema]] = {}
    """What the CRD adds to its fields' schemas."""
    crd_rules: ClassVar[list[Schema]] = []
    """The rules that the API server checks."""

    @model_validator(mode="before")
    @classmethod
    def _known_fields_only(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(given, str) and given in known:
            raise ValueError(f"must be a mapping, such as {{{given}: {{}}}}.")
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in known:
                nested = key in cls.misplaced_fields
                hint = " It belongs one level up." if nested else suggest(str(key), known)
                raise ValueError(f"unknown field {excerpt(str(key))}.{hint}")
        return given

    def _exactly_one(self, *names: str) -> None:
        chosen = [name for name in names if getattr(self, name) not in (None, False)]
        if len(chosen) != 1:
            found = " and ".join(map(to_camel, chosen)) or "none"
            options = ", ".join(map(to_camel, names))
            raise ValueError(f"needs exactly one of {options}, but has {found}.")
