"""What the server keeps for one client's SparkSession."""

import uuid
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from tailrace.catalog.names import Catalogs
from tailrace.expressions.tree import Expr
from tailrace.spark.connect.artifacts import Artifacts
from tailrace.spark.connect.callback_scope import ScopedDict
from tailrace.spark.connect.dry_run import DryRuntime, stop_if_dry
from tailrace.spark.connect.frames import GLOBAL, CachedFrame, Rows, View
from tailrace.spark.connect.hadoop_storage import job_storage
from tailrace.spark.connect.host import Host
from tailrace.spark.connect.protocol import Message
from tailrace.spark.connect.queries import Queries
from tailrace.spec.loader import validated_as
from tailrace.spec.manifest import Checkpoint, Spec
from tailrace.sql.query_context import TableFunction
from tailrace.storage import Storage

from pyspark.sql.connect.session import SparkSession  # isort: skip


class ClientSession:
    def __init__(self, host: Host, client_id: str) -> None:
        self.host, self.client_id, self.own_id = host, client_id, str(uuid.uuid4())
        self.settings = host.settings()
        self.views = ScopedDict[View | Callable[[], Rows]]()
        """By lower-case name: a view, or a memory sink's rows."""
        self.functions: dict[str, Callable[..., Expr]] = {}
        self.table_functions: dict[str, TableFunction] = {}
        self.caches: dict[int, CachedFrame] = {}
        """By the id of their plans."""
        self.held: dict[str, Rows] = {}
        self.schemas: dict[bytes, str] = {}
        """The schemas inferred for recent reads, so that a DataFrame keeps its columns."""
        self.writes: dict[str, int] = {}
        """How many batches each destination has been given by `DataFrame.write`."""
        self.created: set[int] = set()
        """The plan ids of the calls of `catalog.createTable` that have been carried out."""
        self.has_skipped_tables = False
        self.cached_tables: set[str] = set()
        """The locations of those that `CACHE TABLE` has named."""
        self.warned: set[str] = set()
        self.catalogs = Catalogs(
            lambda: {**host.hadoop, **self.settings.changed},
            self.storage_at,
            in_pod=host.runtime.in_pod,
        )
        self.artifacts, self.queries = Artifacts(), Queries()

    def cached(self, plan: Message) -> CachedFrame | None:
        found = self.caches.get(plan.common.plan_id)
        return found if found and found.plan == plan else None

    def skip_tables_if_dry(self) -> None:
        """Comes before any change to a table or a catalog, which a check must not make."""
        self.has_skipped_tables = isinstance(self.host.runtime, DryRuntime)
        stop_if_dry(self.host)

    def drop_cached_rows(self, location: str) -> None:
        """As in Spark, the caches of a table are filled again once this session has changed it."""
        for entry in list(self.caches.values()):
            if location in entry.tables:
                entry.rows = None

    def stored_views(self) -> list[View]:
        """All that it sees, except the tables of memory sinks."""
        views = (self.views | self.host.global_views).values()
        return [view for view in views if isinstance(view, View)]

    def views_beside(self, name: str) -> MutableMapping[str, Any]:
        """The global or the session's views, whichever this name belongs to."""
        return self.host.global_views if name.startswith(GLOBAL) else self.views

    def storage_for(self, spec: Spec, secrets: Mapping[str, str]) -> Storage:
        return job_storage(self.host, self.settings, spec, secrets)

    def storage_at(self, path: str) -> Storage:
        named = {"checkpoint": validated_as(Checkpoint, {"location": path}, "The path")}
        return self.storage_for(self.host.spec.model_copy(update=named), {})

    def own_client(self) -> SparkSession:
        """A client session for user code that the server runs."""
        spark = SparkSession(f"{self.host.url};session_id={self.client_id}")
        spark.release_session_on_close = False
        return spark

    def close(self) -> None:
        self.queries.close()
        self.artifacts.close()
