"""Reading tables with deletion vectors and column mapping."""

import base64
import json
import string
import uuid
import zlib

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap64
from tailrace.connectors.delta.actions import removal
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.schema_changes import schema_changes
from tailrace.connectors.delta.snapshot import existing
from tailrace.connectors.delta.table_format import FORMAT
from tailrace.connectors.delta.transaction import Transaction, commit
from tailrace.errors import QueryError, Refused
from tailrace.storage import Storage

from tests.support.local import run

ROWS = 100_000
TO_Z85 = str.maketrans(
    base64._b85alphabet.decode(), string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"
)


def stream(project, sql="SELECT * FROM t", name="plain", **options):
    source = {"name": "t", "delta": {"path": str(project.out)} | options}
    return run(project.spec(source, sql, checkpoint={"location": str(project.root / name)})).rows()


def delete(folder, positions, is_inline=False):
    """Gives the table's one file a new vector, as the protocol describes it."""
    data = (1681511377).to_bytes(4, "little") + BitMap64(positions).serialize()
    vector = {"sizeInBytes": len(data), "cardinality": len(positions)}
    coded = base64.b85encode(data if is_inline else (name := uuid.uuid4()).bytes, pad=True)
    vector |= {"storageType": "i", "pathOrInlineDv": coded.decode().translate(TO_Z85)}
    if not is_inline:
        framed = len(data).to_bytes(4, "big") + data + zlib.crc32(data).to_bytes(4, "big")
        folder.store.put(f"ab/deletion_vector_{name}.bin", b"\1" + framed)
        vector |= {
            "storageType": "u",
            "offset": 1,
            "pathOrInlineDv": f"ab{vector['pathOrInlineDv']}",
        }
    (add,) = (snapshot := existing(folder)).files
    changed = {"add": add | {"deletionVector": vector, "dataChange": True}}
    commit(snapshot, Transaction("DELETE", {}, [removal(add), changed]))


def test_deletion_vectors_hide_rows_and_their_differences_are_changes(project):
    settings = {"delta.enableDeletionVectors": "true", "delta.enableChangeDataFeed": "true"}
    write_deltalake(project.out, pa.table({"k": range(ROWS)}), configuration=settings)
    folder = TableFolder.at("out", Storage(project.root))
    delete(folder, [0, 70_000], is_inline=True)
    delete(folder, gone := [0, 64, 65_600, ROWS - 1])
    left = pa.table(DeltaTable(project.out).scan())["k"].to_pylist()
    assert [k for (k,) in stream(project)] == sorted(left) == sorted({*range(ROWS)} - {*gone})
    sql = "SELECT _commit_version, _change_type, k FROM t"
    assert stream(project, sql, "feed", readChangeFeed=True, startingVersion=1) == [
        *((1, "delete", k) for k in (0, 70_000)),
        *((2, "delete", k) for k in gone[1:]),
        (2, "insert", 70_000),
    ]
    FORMAT.open(folder.url, folder.storage).vacuum(0, dry_run=False, is_checked=False)
    (vector,) = project.out.glob("ab/*.bin")
    vector.write_bytes(vector.read_bytes()[:-6] + b"\0" * 6)
    with pytest.raises(QueryError, match=r"deletion vector in ab/.* is damaged"):
        stream(project, name="again")


@pytest.mark.parametrize("mode", ["name", "id"])
def test_a_stream_goes_past_a_renamed_or_dropped_column_only_if_it_is_told_to(spark, project, mode):
    def execute(*statements):
        for each in statements:
            spark.sql(each.format(f"delta.`{project.out}`")).collect()

    execute(
        "CREATE TABLE {} (k INT, p INT, s ARRAY<STRUCT<a INT>>, x INT) USING delta "
        f"PARTITIONED BY (p) TBLPROPERTIES ('delta.columnMapping.mode' = '{mode}')",
        "INSERT INTO {} VALUES (1, 2, array(named_struct('a', 3)), 4)",
    )
    assert stream(project) == [(1, 2, [{"a": 3}], 4)]
    execute(
        "INSERT INTO {} VALUES (5, 6, array(named_struct('a', 7)), 8)",
        "ALTER TABLE {} RENAME COLUMN k TO `the key`",
        "ALTER TABLE {} DROP COLUMN x",
        "ALTER TABLE {} ADD COLUMN x STRING",
    )
    with pytest.raises(Refused, match=r"k was renamed to the key.*allowSourceColumnRename to 5"):
        stream(project)
    with pytest.raises(Refused, match="x was dropped"):
        stream(project, allowSourceColumnRename=3)
    found = stream(project, allowSourceColumnRename=3, allowSourceColumnDrop="always")
    assert found == [(5, 6, [{"a": 7}], None)]


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("integer", "long", "widen"),
        ("integer", "double", "widen"),
        ("decimal(5,2)", "decimal(7,3)", "widen"),
        ("date", "timestamp_ntz", "widen"),
        ("long", "double", "other"),
        ("long", "integer", "other"),
        ("decimal(5,2)", "decimal(5,3)", "other"),
    ],
)
def test_only_a_type_that_keeps_every_value_is_wider(old, new, kind):
    def metadata(name):
        field = {"name": "a", "type": {"type": "array", "elementType": name}}
        return {"schemaString": json.dumps({"type": "struct", "fields": [field]})}

    assert [change.kind for change in schema_changes(metadata(old), metadata(new))] == [kind]
