"""Parquet files that Spark wrote, and what it reads from them. To record them again:

scripts/isolated .cache/spark/bin/python -m tests.answers.parquet
"""

import json
import shutil
import tempfile
from pathlib import Path

from tests.answers.recording import session

RECORDED = Path(__file__).parent / "recorded" / "parquet"
_DAYS = "-0044-03-15 0001-01-01 0100-03-01 1500-06-15 1582-10-04 1582-10-15 1883-11-18 1899-12-31"
_TIMES = f"""
SELECT date(x) AS d, timestamp(x || ' 12:00:00.123456') AS t, x::TIMESTAMP_NTZ AS n,
       map(nvl(date(x), DATE '1000-01-01'), array(named_struct('t', timestamp(x)))) AS m
FROM (SELECT explode(split('{_DAYS} 1910-06-01 2024-03-01', ' ')) AS x UNION ALL SELECT null)
"""
_OLD_DATES = {"parquet.datetimeRebaseModeInWrite": "LEGACY"}
_OLD_INT96 = {"parquet.int96RebaseModeInWrite": "LEGACY"}
_VARIANTS = """
SELECT parse_json(format_string(
         '{"a": %d, "b": [1, %s], "c": {"d": "x", "e": %s, "f": 1e3}, "t": true%s}',
         id, if(id = 3, '"x"', 'null'), if(id = 2, '12.25', '1.5'), if(id = 2, ', "z": null', '')
       )) AS v,
       to_variant_object(named_struct(
         'd', DATE '2024-03-01', 't', TIMESTAMP '2024-03-01 01:00:00', 'f', 1.1F, 'b', x'41'
       )) AS w,
       if(id = 1, null, parse_json(string(id))) AS u, array(parse_json('null')) AS a
FROM range(12)
"""
_POINT = "x'0101000000000000000000f03f0000000000000040'"
_SHAPE_TEXTS = {
    **{name: f"st_srid({name}) || ' ' || hex(st_asbinary({name}))" for name in "abc"},
    "d": "string(transform(d, each -> st_srid(each)))",
}
FILES = {
    "hybrid-los-angeles": (
        _TIMES,
        _OLD_DATES | _OLD_INT96 | {"session.timeZone": "America/Los_Angeles"},
    ),
    "hybrid-micros-dublin": (
        _TIMES,
        _OLD_DATES
        | {"parquet.outputTimestampType": "TIMESTAMP_MICROS", "session.timeZone": "Europe/Dublin"},
    ),
    "hybrid-but-for-int96": (_TIMES, _OLD_DATES),
    "hybrid-int96-alone": (_TIMES, _OLD_INT96),
    "int96-far": (
        "SELECT timestamp(x) AS t, array(named_struct('t', timestamp(x))) AS a FROM (SELECT "
        "explode(array('-4714-01-01', '-5000-03-01 12:00:00.123456', '-63000-01-01 00:00:00.001', "
        "'-290000-01-01 01:00:00', '-4000-01-01 01:00:00', '63724-01-01 01:00:00', "
        "'294000-01-01 01:00:00', '2024-03-01', null)) AS x)",
        {},
    ),
    "shapes": (
        f"SELECT st_geomfromwkb({_POINT}) AS a, st_geomfromwkb({_POINT}, 3857) AS b, "
        f"st_geogfromwkb({_POINT}) AS c, array(st_geomfromwkb({_POINT}, 4326), null) AS d",
        {},
    ),
    "legacy-layout": (
        "SELECT 1.5::DECIMAL(5, 2) AS a, -12.5::DECIMAL(18, 3) AS b, array(array(1), null) AS l, "
        "array(named_struct('array', 1)) AS s, map(named_struct('k', 1), map(1, 2)) AS m",
        {"parquet.writeLegacyFormat": "true"},
    ),
    "types": (
        "SELECT INTERVAL '1-2' YEAR TO MONTH AS a, INTERVAL '1 02:03:04.5' DAY TO SECOND AS b, "
        "map(1, named_struct('i', array(INTERVAL 5 HOUR))) AS c, TIME '01:02:03.5' AS t, null AS n",
        {},
    ),
    "variants": (_VARIANTS, {"variant.writeShredding.enabled": "false"}),
    "variants-shredded": (_VARIANTS, {"variant.writeShredding.enabled": "true"}),
}


def text_of(name, column):
    return _SHAPE_TEXTS[column] if name == "shapes" else f"string({column})"


def record(spark):
    shutil.rmtree(RECORDED, ignore_errors=True)
    RECORDED.mkdir()
    answers = {}
    for name, (sql, settings) in FILES.items():
        path = RECORDED / f"{name}.parquet"
        for key, value in settings.items():
            spark.conf.set(f"spark.sql.{key}", value)
        with tempfile.TemporaryDirectory() as folder:
            spark.sql(sql).coalesce(1).write.parquet(f"{folder}/out")
            shutil.copyfile(next(Path(folder).glob("out/*.parquet")), path)
        for key in settings:
            spark.conf.unset(f"spark.sql.{key}")
        spark.conf.set("spark.sql.session.timeZone", "UTC")
        frame = spark.read.parquet(str(path))
        rows = frame.selectExpr(*(text_of(name, column) for column in frame.columns)).collect()
        answers[name] = {"schema": frame.schema.simpleString(), "rows": list(map(list, rows))}
    lines = (f"{json.dumps(name)}: {json.dumps(answer)}" for name, answer in answers.items())
    (RECORDED / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(session())
