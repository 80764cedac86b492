"""The default catalog, among other writers and after crashes."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from tailrace import QueryError
from tailrace import datatypes as dt
from tailrace.catalog.definitions import ColumnDefinition, TableDefinition
from tailrace.catalog.embedded import EmbeddedCatalog
from tailrace.catalog.ledger import FOLDER, Ledger, SavedNamespace
from tailrace.catalog.names import WAREHOUSE, Catalogs
from tailrace.catalog.tables import TableExists, table_format
from tailrace.storage import Storage

DEFAULT = ("default",)


def opened(folder):
    return EmbeddedCatalog(str(folder), lambda _: Storage(folder))


def create(catalog, name, format_name="delta", **more):
    columns = (ColumnDefinition("id", dt.INT),)
    definition = TableDefinition(format=format_name, columns=columns, **more)
    return catalog.create_table(DEFAULT, name, definition, replace=False)


@pytest.mark.parametrize("format_name", ["parquet", "delta"])
def test_each_table_has_one_maker_and_none_is_lost(tmp_path, format_name):
    def make_all(writer):
        made, catalog = [], opened(tmp_path)
        for n in range(12):
            create(catalog, f"own_{writer}_{n}", format_name)
            with suppress(TableExists):
                made.append(create(catalog, f"shared_{n}", format_name).location)
        return made

    with ThreadPoolExecutor(3) as pool:
        made = [location for each in pool.map(make_all, range(3)) for location in each]
    assert sorted(made) == sorted(f"{tmp_path}/shared_{n}" for n in range(12))
    assert len(opened(tmp_path).table_names(DEFAULT)) == 4 * 12


def test_a_writer_that_slept_through_many_changes_undoes_none(tmp_path):
    slow, other = (Ledger(Storage(tmp_path).open(".")) for _ in range(2))
    waiting = [f"d{n}" for n in range(40)]

    def edit(contents):
        while waiting:
            added = {waiting.pop(): SavedNamespace()}
            other.change(lambda theirs, added=added: theirs.namespaces.update(added))
        contents.namespaces["late"] = SavedNamespace()

    slow.change(edit)
    assert len(other.read().namespaces) == 42
    assert sum(bool(file.stat().st_size) for file in (tmp_path / FOLDER).iterdir()) == 10


def test_a_table_that_was_made_but_never_named_is_found_by_the_next_maker(tmp_path):
    columns = (ColumnDefinition("kept", dt.INT),)
    left = TableDefinition(format="delta", location=f"{tmp_path}/t", columns=columns)
    table_format("delta").create(left, Storage(tmp_path), replace=False)
    with pytest.raises(TableExists):
        create(catalog := opened(tmp_path), "t")
    assert catalog.table(DEFAULT, "T").describe().columns == columns


def test_a_table_whose_folder_was_deleted_can_be_made_again(tmp_path):
    shutil.rmtree(create(catalog := opened(tmp_path), "t").location)
    assert catalog.table(DEFAULT, "t") is None
    assert create(catalog, "t").location == catalog.table(DEFAULT, "t").location


def test_a_warehouse_can_be_moved(tmp_path):
    create(opened(tmp_path / "old"), "t")
    (tmp_path / "old").rename(tmp_path / "new")
    assert opened(tmp_path / "new").table(DEFAULT, "t").location == f"{tmp_path}/new/t"


@pytest.mark.parametrize("format_name", ["parquet", "delta"])
def test_dropping_deletes_only_what_the_catalog_placed(tmp_path, format_name):
    catalog = opened(tmp_path)
    (theirs := tmp_path / "taken/notes.txt").parent.mkdir()
    theirs.write_text("mine")
    with pytest.raises(QueryError, match="LOCATION_ALREADY_EXISTS"):
        create(catalog, "taken", format_name)
    outer = Path(create(catalog, "outer", format_name, location=f"{tmp_path}/elsewhere").location)
    create(catalog, "t", format_name)
    catalog.rename_table(DEFAULT, "t", DEFAULT, "u")
    (tmp_path / "t/link").symlink_to(theirs.parent)
    assert create(catalog, "t", format_name).location != catalog.table(DEFAULT, "u").location
    for name in ("outer", "u"):
        catalog.drop_table(DEFAULT, name, purge=True)
    assert theirs.exists() and any(outer.iterdir())
    assert not (tmp_path / "t").exists() and catalog.table(DEFAULT, "t")


@pytest.mark.parametrize("name", ["..", "a/b", FOLDER, "", "x" * 129])
def test_a_name_cannot_lead_out_of_the_warehouse(tmp_path, name):
    with pytest.raises(QueryError, match="INVALID_SCHEMA_OR_RELATION_NAME"):
        create(opened(tmp_path), name)
    with pytest.raises(QueryError, match="INVALID_SCHEMA_OR_RELATION_NAME"):
        opened(tmp_path).create_namespace((name,), {})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("damage", [b"", b"{", b'{"more": 1}'])
def test_a_damaged_record_is_named_and_its_advice_works(tmp_path, damage):
    for name in "ab":
        create(opened(tmp_path), name, "json")
    (newest := max((tmp_path / FOLDER).iterdir())).write_bytes(damage)
    with pytest.raises(QueryError, match=f"{newest.name} is damaged.*Deleting it"):
        opened(tmp_path).table_names(DEFAULT)
    newest.unlink()
    assert opened(tmp_path).table_names(DEFAULT) == ["a"]


@pytest.mark.parametrize(
    ("settings", "in_pod", "problem"),
    [
        ({}, True, f"lost with the pod. Set {WAREHOUSE}"),
        ({"hive.metastore.uris": "thrift://127.0.0.1:1"}, False, "Hive metastore is not supported"),
        ({"spark.sql.catalog.spark_catalog": "a.B"}, False, "catalog a.B is not supported"),
    ],
)
def test_tables_are_not_made_where_nobody_would_find_them(tmp_path, settings, in_pod, problem):
    catalogs = Catalogs(lambda: settings, lambda _: Storage(tmp_path), in_pod=in_pod)
    with pytest.raises(QueryError, match=problem):
        create(catalogs.catalog("spark_catalog"), "t")
    assert not list(tmp_path.iterdir())
