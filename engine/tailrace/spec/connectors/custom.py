"""A connector that another package supplies."""

from typing import Annotated

from pydantic import Field

from tailrace.spec.connectors.options import (
    RECORD_FORMATS,
    Declaration,
    Role,
    Secret,
    SinkOptions,
    SourceOptions,
)
from tailrace.spec.fields import ObjectName, matching

SecretKey = Annotated[str, matching(r"[A-Za-z]\w{0,62}", "must be letters, digits and _.")]


class Custom(SourceOptions, SinkOptions):
    formats = RECORD_FORMATS
    variable_prefix = "CUSTOM"
    address_fields = {"options"}
    takes_changes = True  # Only the connector knows, and it is asked when the query starts.

    type: Annotated[str, matching(r"[\w.-]{1,64}", "must be the name of an entry point.")]
    """The name under which the package has registered the connector."""
    options: dict[str, str] = {}
    """Settings that the connector defines. Anyone who can read the query can read them."""
    secret_keys: list[SecretKey] = Field(default=[], max_length=32)
    """Settings that must stay secret, such as `password`. `tailrace run` takes each from a
    variable such as `CUSTOM_PASSWORD`."""
    credentials_secret: ObjectName | None = None
    """The Secret that has the keys in `secretKeys`."""

    def secrets(self) -> dict[str, Secret]:
        return {k.upper(): Secret(self.credentials_secret, k, True) for k in self.secret_keys}

    @classmethod
    def has_own_schema(cls, format_name: str) -> bool:
        return True  # Only the connector knows, and it is asked when the query starts.


CONNECTORS = [
    Declaration(
        name="custom",
        source=Role(Custom, "Use a source from another package."),
        table=Role(Custom, "Use a table from another package."),
        sink=Role(Custom, "Use a sink from another package."),
    )
]
