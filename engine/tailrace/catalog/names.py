"""From a dotted name to a table, by a session's settings and its current namespace."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module

from tailrace.catalog.catalogs import Catalog, Namespace, missing_namespace, missing_table
from tailrace.catalog.definitions import TableDefinition
from tailrace.catalog.embedded import DEFAULT, SESSION_CATALOG, EmbeddedCatalog, StorageAt
from tailrace.catalog.plain import PLAIN_FORMATS, PlainTable
from tailrace.catalog.tables import TABLE_FORMATS, Table, table_format
from tailrace.datatypes.ddl import backticked
from tailrace.errors import QueryError, Refused, requires_extra, suggest
from tailrace.storage import Storage

WAREHOUSE, DEFAULT_WAREHOUSE = "spark.sql.warehouse.dir", "spark-warehouse"
_PREFIX = "spark.sql.catalog."
_ICEBERG = "org.apache.iceberg.spark.SparkCatalog"
_ICEBERG_SESSION = "org.apache.iceberg.spark.SparkSessionCatalog"
_EMBEDDED = ("builtin", "org.apache.spark.sql.delta.catalog.DeltaCatalog", _ICEBERG_SESSION)
_METASTORES = [
    *(f"{start}hive.metastore.uris" for start in ("", "spark.", "spark.hadoop.")),
    *(f"{start}hive.metastore.client.factory.class" for start in ("", "spark.hadoop.")),
    *(f"{start}javax.jdo.option.ConnectionURL" for start in ("", "spark.hadoop.")),
    f"{_PREFIX}{SESSION_CATALOG}.uri",
]
_IN_A_POD = (
    f"the catalog would be lost with the pod. Set {WAREHOUSE} to a folder in an object store."
)


def dotted(parts: Sequence[str]) -> str:
    return ".".join(map(backticked, parts))


@dataclass(frozen=True)
class NamedTable:
    """A table of a catalog, which need not exist."""

    catalog: Catalog
    parts: tuple[str, ...]
    """The catalog's name, the namespace's and its own."""

    @property
    def namespace(self) -> Namespace:
        return self.parts[1:-1]

    @property
    def name(self) -> str:
        return self.parts[-1]

    def __str__(self) -> str:
        return ".".join(self.parts)

    def find(self) -> Table | None:
        return self.catalog.table(self.namespace, self.name)

    def missing(self, views: Iterable[str] = ()) -> QueryError:
        names = list(views)
        with suppress(QueryError):
            names += self.catalog.table_names(self.namespace)
        is_usual = self.parts[:-1] == (SESSION_CATALOG, DEFAULT)
        return missing_table(self.name if is_usual else str(self), suggest(self.name, names))

    def kind(self) -> str:
        """MANAGED if the catalog chose its folder, else EXTERNAL or VIEW."""
        if not isinstance(self.catalog, EmbeddedCatalog):
            return "MANAGED"
        return self.catalog.kind(self.namespace, self.name)

    def create(self, definition: TableDefinition, *, replaces: bool) -> Table:
        return self.catalog.create_table(self.namespace, self.name, definition, replace=replaces)


@dataclass(frozen=True)
class PathTable:
    """A table that is named as in delta.`/data/events`."""

    parts: tuple[str, ...]
    storage: Storage

    @property
    def format(self) -> str:
        return self.parts[0]

    @property
    def location(self) -> str:
        return self.storage.resolve(self.parts[1])

    def __str__(self) -> str:
        return f"{self.format}.`{self.location}`"

    def find(self) -> Table | None:
        if self.format in TABLE_FORMATS:
            return table_format(self.format).open(self.location, self.storage)
        return PlainTable(TableDefinition(format=self.format, location=self.location))

    def missing(self, views: Iterable[str] = ()) -> QueryError:
        return QueryError(
            f"[PATH_NOT_FOUND] there is no {self.format.title()} table at {self.location}."
        )

    def kind(self) -> str:
        return "EXTERNAL"

    def create(self, definition: TableDefinition, *, replaces: bool) -> Table:
        if definition.format != self.format or self.format not in TABLE_FORMATS:
            raise Refused(f"{self} cannot be made as a {definition.format} table. Give it a name.")
        if definition.location not in (None, self.location):
            raise QueryError(f"{self} has a second location, {definition.location}. Remove one.")
        placed = replace(definition, location=self.location)
        return table_format(self.format).create(placed, self.storage, replace=replaces)


TableName = NamedTable | PathTable


class Catalogs:
    def __init__(
        self,
        settings: Callable[[], Mapping[str, str]],
        storage_at: StorageAt,
        *,
        in_pod: bool = False,
    ) -> None:
        self._settings, self._storage_at, self._in_pod = settings, storage_at, in_pod
        self._used: tuple[str, Namespace] | None = None
        self._opened: dict[str, tuple[object, Catalog]] = {}

    @property
    def current_catalog(self) -> str:
        usual = self._settings().get("spark.sql.defaultCatalog", SESSION_CATALOG)
        return self._used[0] if self._used else usual

    @property
    def current_namespace(self) -> Namespace:
        return self._used[1] if self._used else self.catalog(self.current_catalog).default_namespace

    def names(self) -> list[str]:
        keys = (key.removeprefix(_PREFIX) for key in self._settings() if key.startswith(_PREFIX))
        return sorted({SESSION_CATALOG, *(key for key in keys if "." not in key)})

    def catalog(self, name: str) -> Catalog:
        if name not in self.names():
            raise QueryError(
                f"[CATALOG_NOT_FOUND] there is no catalog {name}. Set {_PREFIX}{name}."
                f"{suggest(name, self.names())}"
            )
        # A job may give its keys after the catalog's first use.
        state = dict(self._settings()), self._storage_at(self._warehouse(name))
        if self._opened.get(name, [None])[0] != state:
            self._opened[name] = state, self._open(name)
        return self._opened[name][1]

    def use(self, parts: Sequence[str]) -> None:
        name, namespace = self.namespace(parts)
        catalog = self.catalog(name)
        if namespace and catalog.namespace_properties(namespace) is None:
            raise missing_namespace(namespace)
        self._used = name, namespace or catalog.default_namespace

    def namespace(self, parts: Sequence[str]) -> tuple[str, Namespace]:
        """The catalog that the parts begin with, or else the current one, and the rest."""
        if not parts:
            return self.current_catalog, self.current_namespace
        first = SESSION_CATALOG if parts[0].lower() == SESSION_CATALOG else parts[0]
        name, rest = (first, parts[1:]) if first in self.names() else (self.current_catalog, parts)
        return name, tuple(map(str.lower, rest) if name == SESSION_CATALOG else rest)

    def resolve(self, parts: Sequence[str]) -> TableName:
        if len(parts) == 2 and self._is_path(parts[0].lower(), parts[1]):
            return PathTable((parts[0].lower(), parts[1]), self._storage_at(parts[1]))
        return self.named(parts)

    def named(self, parts: Sequence[str]) -> NamedTable:
        name, namespace = self.namespace(parts[:-1])
        if name == SESSION_CATALOG:
            own = (name, *(namespace or self.catalog(name).default_namespace), parts[-1].lower())
            return NamedTable(self.catalog(name), own)
        return NamedTable(self.catalog(name), (name, *namespace, parts[-1]))

    def table(self, parts: Sequence[str]) -> Table:
        if (found := (name := self.resolve(parts)).find()) is None:
            raise name.missing()
        return found

    def _is_path(self, first: str, second: str) -> bool:
        """A catalog or a database may be called `delta` or `iceberg` too."""
        if first not in (*TABLE_FORMATS, *PLAIN_FORMATS):
            return False
        if "/" in second:
            return True
        if first in self.names():
            return False
        return self.catalog(self.current_catalog).namespace_properties((first,)) is None

    def _warehouse(self, name: str) -> str:
        """An Iceberg catalog may bring its own keys, so the machine need not have any for it."""
        usual = self._settings().get(WAREHOUSE, DEFAULT_WAREHOUSE)
        return usual if name == SESSION_CATALOG else "."

    def _open(self, name: str) -> Catalog:
        settings, prefix = self._settings(), f"{_PREFIX}{name}."
        kind = settings.get(_PREFIX + name, _EMBEDDED[0]).strip()
        own = {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}
        is_own = "catalog-impl" in own or own.get("type", "hive").lower() != "hive"
        if kind == _ICEBERG or (kind == _ICEBERG_SESSION and is_own):
            with requires_extra("iceberg"):
                module = import_module("tailrace.connectors.iceberg.spark_catalog")
            found: Catalog = module.open_catalog(name, own, self._storage_at)
            return found
        if name != SESSION_CATALOG or kind not in _EMBEDDED:
            raise Refused(f"the catalog {kind} is not supported. Use {_ICEBERG}, or name no class.")
        if key := next((key for key in _METASTORES if settings.get(key)), None):
            raise Refused(
                f"a Hive metastore is not supported, and {key} names one. Remove the setting to "
                f"keep the tables' names in {WAREHOUSE}, or use their paths."
            )
        why_unfit = _IN_A_POD if self._in_pod and WAREHOUSE not in settings else ""
        warehouse = settings.get(WAREHOUSE, DEFAULT_WAREHOUSE)
        return EmbeddedCatalog(warehouse, self._storage_at, why_unfit=why_unfit)
