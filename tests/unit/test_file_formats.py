import csv
import gzip
import io
import json
import os
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tailrace import QueryError
from tailrace.connectors.files import splits
from tailrace.formats import lines

from tests.support.local import Project, run, running

SCHEMA = "id INT, full_name STRING, price DECIMAL(8,2), day DATE"
CLEAN = 'id,full_name,price,day\n1,"Ng, A",1234.50,2024-03-01\n2,Zoë,0.25,2024-12-31\n'
ROWS = [
    (1, "Ng, A", Decimal("1234.50"), date(2024, 3, 1)),
    (2, "Zoë", Decimal("0.25"), date(2024, 12, 31)),
]


def read(project, content, schema=SCHEMA, name="a.csv", **options):
    project.add(content.encode() if isinstance(content, str) else content, name)
    source = project.source(schema, **{"format": "csv", **options})
    return run(project.spec(source, trigger={"once": True}))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace("full_name", '"Full\nname"'),
        "Sales export\n\n" + CLEAN.replace("\n2", "\n,,,\n\n2") + ",,,\n",
        CLEAN.replace("\n", ",\n"),
        "Day;ID;Full Name;Price;Note\n01.03.2024;1;Ng, A;1.234,50;x\n31.12.2024;2;Zoë;0,25;y\n",
        "id\tfull_name\tprice\tday\n1\tNg, A\t1,234.50\t1 Mar 2024\n 2.0\tZoë\t.25\t2024/12/31\n",
        'id, full_name, price, day\n1, "Ng, A", 1234.5, 2024-03-01\n2, Zoë, 0.25, 2024-12-31\n',
    ],
)
def test_csv_as_people_save_it(project, content):
    query = read(project, content)
    assert (query.rows(), query.progress.totals.bad_records) == (ROWS, 0)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("3,x,1,01/02/2024", "Set dateFormat"),
        ('3,x,"1,234",2024-01-01', "Set csv.decimalMark"),
        ("1.500,x,1,2024-01-01", "Set csv.decimalMark"),
        ("3,x,1", "3 fields where 4"),
        ('3,"x,1,2024-01-01,', None),
        ("3000000000,x,1,2024-01-01", "is not int"),
    ],
)
def test_an_ambiguous_or_broken_csv_row_is_named_and_spoils_no_other(project, line, cause):
    query = read(project, CLEAN.replace("\n2,", f"\n{line}\n2,"))
    assert query.rows()[:2] == ROWS
    if cause:
        (letter,) = project.dead_letters()
        assert "line 3," in letter["position"]
        assert cause in letter["reason"]


def test_negative_numbers_as_accountants_write_them(project):
    query = read(project, "n\n(17.00)\n17.00-\n\u221217\n", "n DECIMAL(4,2)")
    assert query.rows() == [(-17,)] * 3


def test_json_takes_clear_spellings_of_dates(project):
    content = '{"day": "01.03.2024"}\n{"day": "1 Mar 2024"}\n{"day": "01/03/2024"}\n'
    assert (
        read(project, content, "day DATE", "a.json", format="json").rows()
        == [(date(2024, 3, 1),)] * 2
    )
    assert "dateFormat" in project.dead_letters()[0]["reason"]


def test_csv_options_settle_what_is_ambiguous(project):
    options = {"header": False, "separator": ";", "decimalMark": ",", "nullValue": "-"}
    query = read(project, "1;-;1.234;01/02/2024\n", csv=options, dateFormat="dd/MM/yyyy")
    assert query.rows() == [(1, None, Decimal(1234), date(2024, 2, 1))]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("price", "cost"), "no columns named price"),
        (CLEAN.partition("\n")[2], "set csv.header to false"),
        (CLEAN.encode("utf-16"), "Save the input as UTF-8"),
    ],
)
def test_a_csv_file_that_does_not_fit_is_refused(project, content, cause):
    with pytest.raises(QueryError, match=cause):
        read(project, content)


@pytest.mark.parametrize("seed", range(5))
def test_any_text_survives_csv_in_and_out_across_blocks(project, monkeypatch, seed):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 50)
    chance = random.Random(seed)
    rows = [
        [str(n), "".join(chance.choices('ab ,"\n;é', k=chance.randint(1, 9)))] for n in range(200)
    ]
    text = io.StringIO()
    csv.writer(text).writerows([["id", "s"], *rows])
    project.add(gzip.compress(text.getvalue().encode()), "a.csv.gz")
    run(
        project.spec(
            project.source("id INT, s STRING", format="csv"), sink=project.file_sink("csv")
        )
    )
    (written,) = project.out.glob("*.csv")
    with written.open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [["id", "s"], *rows]


def test_csv_output_keeps_formulas_as_text_and_leaves_other_signs_alone(project, tmp_path):
    formulas, plain = (
        ["=1+1", "@SUM(A1)", "-2+cmd|' /C x'!A0", "+HYPERLINK(1)"],
        ["-5", "+44 20", "@ann hi!"],
    )
    for each, escape in ((project, True), (Project(tmp_path / "raw"), False)):
        each.add([{"s": text} for text in formulas + plain])
        run(
            each.spec(
                each.source("s STRING"), sink=each.file_sink("csv", csv={"escapeFormulas": escape})
            )
        )
        cells = [
            row[0] for row in csv.reader(next(each.out.glob("*.csv")).read_text().splitlines())
        ]
        assert cells == ["s", *("'" * escape + text for text in formulas), *plain]


def test_text_lines(project):
    query = read(project, b"\xef\xbb\xbfone\r\n\r\n two \nbad \xff\nlast", None, format="text")
    assert query.table()["value"].to_pylist() == ["one", "", " two ", "last"]
    assert "not UTF-8" in project.dead_letters()[0]["reason"]


def parquet(table):
    sink = io.BytesIO()
    pq.write_table(table, sink)
    return sink.getvalue()


def test_parquet_columns_match_by_name_and_widen(project):
    table = pa.table(
        {
            "ID": pa.array([1], pa.int16()),
            "tag": pa.array(["a"]).dictionary_encode(),
            "at": pa.array([1_500_000_999], pa.timestamp("ns")),
            "s": [{"b": [1], "A": "x"}],
        }
    )
    schema = (
        "id BIGINT, tag STRING, at TIMESTAMP, s STRUCT<a:STRING,b:ARRAY<INT>,c:INT>, absent DATE"
    )
    query = read(project, parquet(table), schema, "a.parquet", format="parquet")
    moment = datetime(1970, 1, 1, 0, 0, 1, 500_000, UTC)
    assert query.rows() == [(1, "a", moment, {"a": "x", "b": [1], "c": None}, None)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (parquet(pa.table({"id": ["1"]})), "column id holds string"),
        (parquet(pa.table({"id": [2**40]})), "do not fit int"),
        (parquet(pa.table([[1], [2]], names=["id", "id"])), "several columns named id"),
        (parquet(pa.table({"other": [1]})), "none of the schema's columns"),
        (parquet(pa.table({"id": [1]}))[:-9], "not a whole, valid Parquet file"),
    ],
    ids=range(5),
)
def test_parquet_that_does_not_fit_is_refused(project, content, cause):
    with pytest.raises(QueryError, match=cause):
        read(project, content, "id INT", "a.parquet", format="parquet")


@pytest.mark.parametrize("format_name", ["json", "csv", "parquet"])
def test_what_a_sink_writes_a_source_reads_back(project, tmp_path, format_name):
    schema = "i BIGINT, d DOUBLE, m DECIMAL(9,2), b BOOLEAN, s STRING, ts TIMESTAMP, day DATE"
    row = {"i": -1, "d": 1e-9, "m": 2.5, "b": True, "s": 'é,"\n', "ts": 1, "day": "2024-03-01"}
    if format_name != "csv":
        schema += ", n ARRAY<STRUCT<k:MAP<STRING,INT>,t:TIMESTAMP>>, raw BINARY"
        row |= {"n": [{"k": {"a": 1}, "t": 5}, None], "raw": "AP8="}
    project.add([row, {"i": 2}])
    run(project.spec(project.source(schema), sink=project.file_sink(format_name)))
    first, second = Project(tmp_path / "first"), Project(tmp_path / "second")
    original = run(first.spec(project.source(schema)))
    copy = run(
        second.spec(project.source(schema, files={"path": str(project.out)}, format=format_name))
    )
    assert len(copy.rows()) == 2
    assert copy.table().equals(original.table())


def test_parquet_with_categories_lists_and_row_groups(project):
    columns = {
        "c": pa.array(list("abab")).dictionary_encode(),
        "xs": [[1], None, [], [2, 3]],
        "n": [1] * 4,
    }
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, row_group_size=2)
    query = read(
        project,
        sink.getvalue(),
        "c STRING, xs ARRAY<INT>, n DECIMAL(4,2)",
        "a.parquet",
        format="parquet",
    )
    assert query.table().to_pydict() == {"c": list("abab"), "xs": columns["xs"], "n": [1] * 4}


OBJECTS = [{"v": n, "s": 'a}{"\\[\n' * n, "o": {"xs": [{}]}} for n in range(4)]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(OBJECTS),
        "\ufeff" + json.dumps(OBJECTS, indent=2).replace("\n", "\r\n"),
        "\n".join(json.dumps(each, indent="\t") for each in OBJECTS),
        "[" + ",\n".join(map(json.dumps, OBJECTS)) + "]\n",
        f"{json.dumps(OBJECTS[:2])}\n{json.dumps(OBJECTS[2:])}\n",
    ],
    ids=["array", "pretty array", "pretty objects", "one to a line", "arrays on lines"],
)
def test_json_that_spans_lines_is_read_in_any_blocks_and_as_it_grows(project, monkeypatch, content):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 7)
    monkeypatch.setattr(splits, "SMALLEST_SHARE_BYTES", 1)
    path, data = project.add(b""), content.encode()
    with running(project.spec(project.source("v INT, s STRING"))) as query:
        for size in (*range(1, len(data), 41), len(data)):
            path.write_bytes(data[:size])
            query.drain()
    assert query.rows() == [(each["v"], each["s"]) for each in OBJECTS]
    assert project.dead_letters() == []


def test_a_bad_element_of_a_json_array_is_one_dead_letter(project):
    content = '[\n{"v": 1},\n{"v":\n "x"},\n7,\n{"v": 2},\n{"v": 3,\n'
    assert read(project, content, "v INT", "a.json", format="json").rows() == [(1,), (2,)]
    letters = [(each["position"][-2:], each["record"]) for each in project.dead_letters()]
    assert letters == [("12", '{"v":  "x"}'), ("25", "7"), ("38", '{"v": 3')]


def test_a_comment_above_pretty_json_is_the_only_bad_record(project):
    content = '// Exported\n{\n  "v": 1\n}\n'
    assert read(project, content, "v INT", "a.json", format="json").rows() == [(1,)]
    assert [each["record"] for each in project.dead_letters()] == ["// Exported"]


def test_json_lines_are_not_taken_for_a_document_when_the_first_is_cut(project):
    assert read(project, '{"v": \n{"v": 1}\n', "v INT", "a.json", format="json").rows() == [(1,)]


def test_the_header_can_be_skipped_and_the_newest_file_read_first(project):
    os.utime(project.add(b"x,y\n1,old\n", "a.csv"), (1, 1))
    files = {"path": str(project.inbox), "latestFirst": True}
    query = read(
        project, "s,v\n2,new\n", "v INT, s STRING", "b.csv", csv={"byPosition": True}, files=files
    )
    assert query.table().to_pydict() == {"v": [2, 1], "s": ["new", "old"]}


@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP"])
def test_a_spreadsheets_count_of_days_is_no_year(project, kind):
    query = read(project, "day\n45365\n45365.5\n2024-03-14\n", f"day {kind}")
    assert [str(day)[:10] for (day,) in query.rows()] == ["2024-03-14"]
    reasons = [letter["reason"] for letter in project.dead_letters()]
    assert ["spreadsheet date" in reason for reason in reasons] == [True, True]
    advised = reasons[0].rpartition("use ")[2].replace("COLUMN", "day")
    again = Project(project.root / "again")
    again.add(b"day\n45365.5\n", "a.csv")
    spec = again.spec(again.source("day DOUBLE", format="csv"), f"SELECT {advised} FROM t")
    assert run(spec).rows() == [(date(2024, 3, 14),)]
