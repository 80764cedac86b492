"""AWS Glue's Data Catalog."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg import schema
from tailrace.connectors.iceberg.address import Address
from tailrace.connectors.iceberg.clients.aws import session_for
from tailrace.connectors.iceberg.clients.pointers import PointerClient
from tailrace.connectors.iceberg.clients.protocol import Name
from tailrace.connectors.iceberg.metadata import Metadata
from tailrace.errors import Refused, Unavailable
from tailrace.storage.credentials import AwsEnvironment

_MISSING, _TAKEN = "EntityNotFoundException", "AlreadyExistsException"
_CHANGED = "ConcurrentModificationException"
_PASSING = re.compile("Throttl|Timeout|InternalService|ConcurrentModification")
_KEPT = ("Description", "Owner", "Parameters")
_DATABASE_FIELDS = {"location": "LocationUri", "comment": "Description"}


class Client(PointerClient):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        given = address.catalog.properties
        self._catalog = {"CatalogId": given["glue.id"]} if "glue.id" in given else {}
        self._skips_archive = given.get("glue.skip-archive", "true").lower() == "true"
        # A retry of a commit that had in fact succeeded would look like a conflict.
        config = Config(connect_timeout=3, read_timeout=30, retries={"total_max_attempts": 1})
        endpoint = given.get("glue.endpoint") or AwsEnvironment().endpoint("glue")
        session = session_for(address, given.get("glue.region"))
        try:
            self._glue = session.create_client("glue", endpoint_url=endpoint, config=config)
        except (BotoCoreError, ValueError):
            raise Refused("Glue's settings are not valid. Check its endpoint and region.") from None

    def drop(self, name: Name, *, purge: bool) -> bool:
        self._call("delete_table", _MISSING, DatabaseName=_database(name[:-1]), Name=name[-1])
        return False

    def rename(self, name: Name, new_name: Name) -> None:
        if (found := self.load(name, None)) and self._swap(new_name, None, found):
            self.drop(name, purge=False)

    def table_names(self, namespace: Name) -> list[str]:
        tables = self._pages("get_tables", "TableList", DatabaseName=_database(namespace))
        return [table["Name"] for table in tables if _is_iceberg(table)]

    def namespaces(self, parent: Name) -> list[Name]:
        found = () if parent else self._pages("get_databases", "DatabaseList")
        return [(database["Name"],) for database in found]

    def namespace_properties(self, namespace: Name) -> Mapping[str, str] | None:
        found = len(namespace) == 1 and self._call("get_database", _MISSING, Name=namespace[0])
        if not found:
            return None
        database = found["Database"]
        named = {name: database[key] for name, key in _DATABASE_FIELDS.items() if database.get(key)}
        return {**database.get("Parameters", {}), **named}

    def create_namespace(self, namespace: Name, properties: Mapping[str, str]) -> None:
        self._call("create_database", _TAKEN, DatabaseInput=_database_input(namespace, properties))

    def alter_namespace(self, namespace: Name, properties: Mapping[str, str]) -> None:
        merged = {**(self.namespace_properties(namespace) or {}), **properties}
        self._call(
            "update_database", Name=namespace[0], DatabaseInput=_database_input(namespace, merged)
        )

    def drop_namespace(self, namespace: Name) -> None:
        # Glue would take the tables of other formats with it.
        if any(self._pages("get_tables", "TableList", DatabaseName=_database(namespace))):
            raise Refused(f"Glue's database {namespace[0]} has tables that are not Iceberg's.")
        self._call("delete_database", _MISSING, Name=namespace[0])

    def _pointer(self, name: Name) -> str | None:
        table = self._table(name)
        return str(table["Parameters"]["metadata_location"]) if table else None

    def _swap(self, name: Name, base: Metadata | None, new: Metadata) -> bool:
        place = {"DatabaseName": _database(name[:-1])}
        if base is None:
            wanted = _table_input(name, new, {})
            return self._call("create_table", _TAKEN, TableInput=wanted, **place) is not None
        if (
            not (table := self._table(name))
            or table["Parameters"]["metadata_location"] != base.file
        ):
            return False
        wanted = _table_input(name, new, {key: table[key] for key in _KEPT if key in table})
        wanted["Parameters"]["previous_metadata_location"] = base.file
        terms = {"VersionId": table["VersionId"], "SkipArchive": self._skips_archive}
        return self._call("update_table", _CHANGED, TableInput=wanted, **place, **terms) is not None

    def _folder_names(self, name: Name) -> Sequence[str]:
        return f"{name[0]}.db", name[-1]

    def _table(self, name: Name) -> Any:
        found = self._call("get_table", _MISSING, DatabaseName=_database(name[:-1]), Name=name[-1])
        if found and not _is_iceberg(found["Table"]):
            raise Refused(f"Glue's table {'.'.join(name)} is not an Iceberg table.")
        return found and found["Table"]

    def _pages(self, action: str, field: str, **arguments: Any) -> Iterator[Json]:
        while page := self._call(action, _MISSING, **arguments):
            yield from page[field]
            if not page.get("NextToken"):
                return
            arguments["NextToken"] = page["NextToken"]

    def _call(self, action: str, expected: str = "", **arguments: Any) -> Any:
        """None if it fails with the expected error."""
        failed = f"Glue's {action} has failed"
        try:
            return getattr(self._glue, action)(**self._catalog, **arguments)
        except ClientError as error:
            if (code := error.response["Error"].get("Code", "")) == expected:
                return None
            said = f"{failed} with {code}: {error.response['Error'].get('Message', '')[:300]}"
            if _PASSING.search(code) or error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                raise Unavailable(said) from None
            raise Refused(f"{said} Check the table's name, the region and the policy.") from None
        except ParamValidationError as error:
            raise Refused(f"{failed}: {error}") from None
        except BotoCoreError as error:
            raise Unavailable(f"{failed}: {error}") from None


def _database(namespace: Name) -> str:
    if len(namespace) != 1:
        raise Refused("A table in Glue has one namespace, as in db.events.")
    return namespace[0]


def _is_iceberg(table: Json) -> bool:
    return bool(table.get("Parameters", {}).get("table_type", "").lower() == "iceberg")


def _database_input(namespace: Name, properties: Mapping[str, str]) -> Json:
    named = {key: properties[name] for name, key in _DATABASE_FIELDS.items() if name in properties}
    others = {name: value for name, value in properties.items() if name not in _DATABASE_FIELDS}
    return {"Name": _database(namespace), "Parameters": others} | named


def _table_input(name: Name, metadata: Metadata, kept: Json) -> Json:
    """The columns are only for Glue's console and its permissions."""
    columns = [
        {
            "Name": field["name"],
            "Type": str(schema.spark_type(field)).replace("timestamp_ntz", "timestamp"),
            "Parameters": {
                "iceberg.field.id": str(field["id"]),
                "iceberg.field.optional": str(not field["required"]).lower(),
                "iceberg.field.current": "true",
            },
        }
        for field in metadata.schema()["fields"]
    ]
    pointer = {"table_type": "ICEBERG", "metadata_location": metadata.file}
    return kept | {
        "Name": name[-1],
        "TableType": "EXTERNAL_TABLE",
        "Parameters": kept.get("Parameters", {}) | pointer,
        "StorageDescriptor": {"Location": metadata.location, "Columns": columns},
    }
