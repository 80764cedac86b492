import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tailrace import QueryError
from tailrace.connectors.files import schema
from tailrace.datatypes import struct_of

from tests.answers import files as answers
from tests.support.local import launch_of, run


def spec_for(project, format_name, **options):
    return project.spec(project.source(None, format=format_name, **options), trigger={"once": True})


def columns(spec):
    return ", ".join(f"{field.name} {field.type}" for field in launch_of(spec).query.columns)


def test_the_schema_is_kept_in_the_checkpoint(project):
    spec = spec_for(project, "json")
    with pytest.raises(QueryError, match=r"Source t: .* has no data yet .* give a schema"):
        run(spec)
    first = project.add([{"v": 1}])
    assert run(spec).rows() == [(1,)]
    first.unlink()
    assert run(spec).rows() == []
    project.add([{"v": 2, "new": True}, {"v": "text"}])
    assert run(spec).table().to_pylist() == [{"v": 2}]
    assert "is not bigint" in project.dead_letters()[0]["reason"]


def test_bad_records_and_half_written_files_decide_nothing(project):
    project.add(b'{"v": 1}\n{"w": "a\n[1]\n{"v": "\xff"}\n{"v": "x"} junk\n{"v": 2}\n{"v": "ha')
    project.add(b"\x1f\x8b\x08", "half.json.gz")
    assert columns(spec_for(project, "json")) == "v bigint"
    project.add(b"a,b\n1,2\nx,y,z\nx\n3,4\n", "a.csv")
    csv = spec_for(project, "csv", files={"path": str(project.inbox), "nameGlob": "*.csv"})
    assert columns(csv) == "a int, b int"


def test_the_sample_is_bounded_and_spans_the_files(project, monkeypatch):
    monkeypatch.setattr(schema, "SAMPLE_BYTES", 1000)
    monkeypatch.setattr(schema, "SAMPLE_FILES", 2)
    project.add([*[{"oldest": 1}] * 100, {"far": 1}])
    project.add([{"between": 1}])
    project.add([{"newest": 1}])
    assert columns(spec_for(project, "json")) == "newest bigint, oldest bigint"


@pytest.mark.parametrize("format_name", ["json", "csv", "parquet"])
def test_odd_names_survive(project, format_name):
    row = dict.fromkeys(sorted(["a b", "a_b", "`", "x.y", "p<q>,r", "it's", 'é"\\', "select"]), 1)
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist([row]), content)
    header = ",".join('"' + name.replace('"', '""') + '"' for name in row)
    csv = f"{header}\n{','.join('1' * len(row))}\n".encode()
    project.add({"json": [row], "csv": csv, "parquet": content.getvalue()}[format_name], "a")
    assert run(spec_for(project, format_name)).table().to_pylist() == [row]


@pytest.mark.parametrize(
    "content",
    [
        "id,name,price,day\n1,a,1234.5,2024-03-01\n2,b,0.25,2024-12-31\n",
        "\ufeffSales, all\r\n\r\nid,name,price,day\r\n1,a,1234.5,2024-03-01\r\n2,b,.25,2024-12-31",
        "Sales;;;;\nid;name;price;day;\n1;a;1.234,50;01.03.2024;\n;;;;\n2;b;0,25;31.12.2024;\n",
        "id\tname\tprice\tday\n1\ta\t1,234.50\t1 Mar 2024\n2\tb\t0.25\t2024/12/31\n",
        "id, name, price, day\n1, a, 1234.5, 2024-03-01\n2, b, 0.25, 2024-12-31\n",
    ],
)
def test_csv_as_people_save_it(project, content):
    project.add(content.encode(), "a.csv")
    spec = spec_for(project, "csv")
    assert columns(spec) == "id int, name string, price double, day date"
    rows = [(*row[:3], str(row[3])) for row in run(spec).rows()]
    assert rows == [(1, "a", 1234.5, "2024-03-01"), (2, "b", 0.25, "2024-12-31")]


def test_csv_names_and_what_is_not_guessed(project):
    project.add(b'a,,A,n,day\n1,2,3,"1,234",01/02/2024\n', "a.csv")
    assert columns(spec_for(project, "csv")) == "a0 int, _c1 int, A2 int, n string, day string"
    told = spec_for(project, "csv", csv={"decimalMark": "."}, dateFormat="dd/MM/yyyy")
    assert columns(told).endswith("n int, day date")
    spec = spec_for(project, "csv", csv={"header": False, "inferTypes": False})
    assert columns(spec) == ", ".join(f"_c{n} string" for n in range(5))
    assert run(spec_for(project, "csv")).rows() == [(1, 2, 3, "1,234", "01/02/2024")]


def test_parquet_as_a_table_with_partition_folders(project):
    moment, folder = datetime(2024, 3, 1, tzinfo=UTC), project.root / "lookup"
    table = pa.table(
        {
            "u": pa.array([1], pa.uint64()),
            "tag": pa.array(["a"]).dictionary_encode(),
            "at": [moment],
            "s": pa.array(
                [{"m": [("k", [1])]}], pa.struct({"m": pa.map_("str", pa.list_(pa.int8()))})
            ),
        }
    )
    content = io.BytesIO()
    pq.write_table(table, content, use_deprecated_int96_timestamps=True, store_schema=False)
    project.add(content.getvalue(), "v=1/day=2024-03-01/a.parquet", folder)
    project.add([{"v": 1}])
    lookup = {"name": "u", "files": {"path": str(folder)}, "format": "parquet"}
    spec = project.spec(
        project.source("v INT"), "SELECT u.* FROM t JOIN u ON t.v = u.v", tables=[lookup]
    )
    assert run(spec).rows() == [(Decimal(1), "a", moment, {"m": [("k", [1])]}, 1, moment.date())]


def test_keys_that_cannot_be_columns_are_named(project):
    path = project.add([{"id": 1}, {"ID": 2}])
    assert launch_of(spec_for(project, "json")).schemas == {"t": "`id` BIGINT"}
    project.add([{"id": 1, "ID": 2}], path.name)
    with pytest.raises(QueryError, match="differ only in letter case, such as 'id'") as raised:
        run(spec_for(project, "json"))
    assert "'id'" not in raised.value.public
    project.add([{"by_user": {str(n): 1}} for n in range(10_001)], path.name)
    with pytest.raises(QueryError, match=r"over 10,000 different keys.*MAP"):
        run(spec_for(project, "json"))


@pytest.mark.parametrize("name", answers.READS)
def test_schemas_and_rows_are_sparks(project, name):
    format_name, options, files = answers.READS[name]
    for key, text in files.items():
        project.add(text.encode(), key)
    csv = {
        "header": options.get("header", False),
        "byPosition": True,
        "inferTypes": options.get("inferSchema", False),
        "separator": options.get("sep"),
        "escape": "\\",
        "multiLine": False,
    } | {option: options[option] for option in ("quote", "escape", "comment") if option in options}
    given = {"csv": csv} if format_name == "csv" else {}
    spec = spec_for(project, format_name, onBadRecord="permissive", **given)
    expected = json.loads(answers.RECORDED.read_text())[name]
    assert str(struct_of(launch_of(spec).query.columns)) == expected["schema"].replace(
        ":void", ":string"
    )
    rows = run(spec | {"sql": "SELECT to_json(struct(*)) FROM t"}).rows()
    assert sorted(map(json.loads, expected["rows"]), key=str) == sorted(
        (json.loads(row) for (row,) in rows), key=str
    )


def test_a_tables_partition_column_that_is_all_null_is_void(spark, project):
    for key, text in answers.READS["folder numbers"][2].items():
        project.add(text.encode(), key)
    frame = spark.read.json(str(project.inbox))
    expected = json.loads(answers.RECORDED.read_text())["folder numbers"]
    assert frame.schema.simpleString() == expected["schema"]
    assert [row.none for row in frame.collect()] == [None, None]
