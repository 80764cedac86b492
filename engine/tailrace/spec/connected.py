"""What sources, tables and sinks have in common: a name, and exactly one connector."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar, cast

from pydantic import Field, create_model, model_validator

from tailrace.spec.connectors import declared
from tailrace.spec.connectors.custom import Custom
from tailrace.spec.connectors.options import ConnectorOptions, Options
from tailrace.spec.fields import Model, matching

TableName = Annotated[
    str, matching(r"[A-Za-z_]\w{0,127}", "must be letters, digits and _, as SQL refers to it.")
]
Wanted = TypeVar("Wanted", bound=ConnectorOptions)
Entry = TypeVar("Entry", bound=type["HasConnector[Any]"])


class HasConnector(Model, Generic[Options]):
    connector_fields: ClassVar[dict[str, type[ConnectorOptions]]]

    @property
    def connector_field(self) -> str:
        return next(field for field in self.connector_fields if getattr(self, field))

    @property
    def options(self) -> Options:
        chosen: Options = getattr(self, self.connector_field)
        return chosen

    @property
    def kind(self) -> str:
        """The connector's name."""
        return self.options.type if isinstance(self.options, Custom) else self.connector_field

    def options_as(self, kind: type[Wanted]) -> Wanted:
        """For a connector's own code, which knows what they are."""
        options = self.options
        assert isinstance(options, kind)
        return options

    def _require_format(self, name: str | None) -> None:
        if name and name not in (known := self.options.formats):
            advice = f"Use {' or '.join(known)}" if known else "Remove the format"
            raise ValueError(f"{self.kind} does not take the format {name}. {advice}.")

    @model_validator(mode="before")
    @classmethod
    def _bare_names(cls, given: Any) -> Any:
        """A bare `console:` is null in YAML, and means the connector with its defaults."""
        if not isinstance(given, dict):
            return given
        return given | {
            name: {}
            for name, options in cls.connector_fields.items()
            if given.get(name, True) is None
            and not any(field.is_required() for field in options.model_fields.values())
        }

    @model_validator(mode="after")
    def _one_connector(self) -> Self:
        self._exactly_one(*self.connector_fields)
        if isinstance(self.options, Custom) and any(self.kind == d.name for d in declared()):
            raise ValueError(
                f"{self.kind} is built in. Write `{self.kind}:` in place of `custom:`."
            )
        return self


def with_connectors(role: Literal["source", "table", "sink"]) -> Callable[[Entry], Entry]:
    """Gives a model one optional field for each connector that has the role."""

    def extended(model: Entry) -> Entry:
        roles = {each.name: found for each in declared() if (found := getattr(each, role))}
        model.connector_fields = {name: each.options for name, each in roles.items()}
        fields: dict[str, Any] = {
            name: (each.options | None, Field(default=None, description=each.description))
            for name, each in roles.items()
        }
        made: Any = create_model(
            model.__name__, __base__=model, __module__=model.__module__, **fields
        )
        return cast(Entry, made)

    return extended
