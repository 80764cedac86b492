"""What Spark makes of some files. To record it again, with Spark's Python:

scripts/isolated .cache/spark/bin/python -m tests.answers.files
"""

import json
import os
import tempfile
from pathlib import Path

RECORDED = Path(__file__).with_suffix(".json")
_HEADER = {"header": True, "inferSchema": True}
READS = {
    "json widening": (
        "json",
        {},
        {
            "a": '{"z": 1, "B": 1, "d": 1, "s": 1, "big": 99999999999999999999999, '
            '"n": null, "t": true}\n'
            '{"z": 2, "B": 1.5, "d": 9223372036854775808, "s": "x", "big": 1e3, '
            '"t": 1, "ok": false}\n',
            "b": '[{"day": "2024-03-01", "wide": 1%s, "gone": {}, "none": []}]\n' % ("0" * 38),
        },
    ),
    "json nesting": (
        "json",
        {},
        {
            "a": '{"o": {"y": 1}, "xs": [1, 2.5], "os": [{"b": 1}, {"a": [true]}], '
            '"mix": {"a":1}}\n'
            '{"o": {"x": {"k": "v"}, "e": {}}, "xs": [null], "mix": [1], '
            '"es": [{}], "m": [1, "a"]}\n'
        },
    ),
    "json empty text": (
        "json",
        {},
        {"a": '{"n": "", "o": "", "s": ""}\n{"n": 1, "o": {"a": 1}}\n'},
    ),
    "json array": ("json", {"multiLine": True}, {"a": '[\n {"a": 1,\n  "b": "}"},\n {"a": 2}\n]'}),
    "csv types": (
        "csv",
        _HEADER,
        {
            "a": "i,l,dec,d,e,b,day,at,both,s,none,zip,na,pad,nan,month\n"
            "1,1,1,1,1e3,true,2024-03-01,2024-03-01 10:00:00,2024-03-01,1,,007,1, 1,NaN,2024-03\n"
            "-2,3000000000,123456789012345678901,2.5,2,FALSE,2024-12-31,2024-03-01T10:00:00.5Z,"
            "2024-03-01 10:00:00,x,,+8,N/A, 2,1,2024-04\n"
        },
    ),
    "csv names": ("csv", {"header": True}, {"a": "a,,A, b,\n1,2,3,4,\n"}),
    "csv without a header": ("csv", {}, {"a": "1;2,b\n3;4,d\n"}),
    "csv by position": ("csv", _HEADER | {"sep": "|"}, {"a": "a|b\n1|2\n", "b": "a|b\n3|4.5\n"}),
    "csv escapes": (
        "csv",
        {"comment": "#", "header": True},
        {
            "a": '# a "note\n\ns,n\n"a\\"b",1\n"c\\\\",2\n#x,y\n'
            '"d\\e",3\nf\\"g,4\n"h,i",5\n"j""k",6\n'
        },
    ),
    "csv tidy escapes": ("csv", {}, {"a": '"a\\"b",1\n"c\\\\",2\n'}),
    "csv other quote": ("csv", {"quote": "'", "escape": "'"}, {"a": "'a,''b',\"c\n"}),
    "csv no quote": ("csv", {"quote": ""}, {"a": '"a,b"\n'}),
    "csv stray quotes": (
        "csv",
        {},
        {"a": 'a,b,c\n"a,b" x,2,3\n1, "b",3\n1,"b" ,3\n1,2,"c,d\n"a""b,c",2,3\n1,"b"x"y",3\n'},
    ),
    "folder numbers": (
        "json",
        {},
        {
            "none=__HIVE_DEFAULT_PARTITION__/e=1.0E10/small=1.0E-5/ed=1.0E10/ei=1e3/ld=3000000000/"
            "frac=1.25E1/huge=1e50/f=1.5f/dot=5./bigd=99999999999999999999/a": '{"v": 1}\n',
            "none=__HIVE_DEFAULT_PARTITION__/e=2.5E12/small=1/ed=1.5/ei=7/ld=1.5/"
            "frac=1/huge=1/f=2d/dot=6./bigd=1.5/a": '{"v": 2}\n',
        },
    ),
    "folders": (
        "json",
        {},
        {
            "z=1/l=1/d=1/day=2024-03-01/at=2024-03-01 10%3A00%3A00/_s=true/a": '{"v": 1}\n',
            "z=__HIVE_DEFAULT_PARTITION__/l=3000000000/d=1.5/"
            "day=2024-03-02/at=2024-03-02/_s=a%2Fb/a": '{"v": 2}\n',
        },
    ),
}
FOLDER_VALUES = [
    "a/b",
    "..",
    "_x",
    ".y",
    "a b+c",
    "100%",
    "k=v:*?",
    "\"'#[]{}^\\",
    "é\n\t~",
    "",
    None,
]
FOLDER_SQL = "SELECT *, TIMESTAMP'2024-03-01 10:00:00.5' AS at, 1e10 AS d FROM t"


def main():
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC"}
    from pyspark.sql import SparkSession

    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -Dsun.jnu.encoding=UTF-8",
    }
    spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    answers = {}
    with tempfile.TemporaryDirectory() as root:
        for name, (format_name, options, files) in READS.items():
            for key, text in files.items():
                path = Path(root, name, key)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
            frame = spark.read.options(**options).load(f"{root}/{name}", format_name)
            rows = sorted(row[0] for row in frame.selectExpr("to_json(struct(*))").collect())
            answers[name] = {"schema": frame.schema.simpleString(), "rows": rows}
        given = (
            spark.range(1)
            .selectExpr("id AS v")
            .crossJoin(
                spark.sql(
                    "SELECT explode(from_json(?, 'ARRAY<STRING>')) AS `_k:1`",
                    [json.dumps(FOLDER_VALUES)],
                )
            )
        )
        given.createTempView("t")
        spark.sql(FOLDER_SQL).write.partitionBy("_k:1", "at", "d").json(f"{root}/out")
        written = Path(root, "out").rglob("part-*")
        answers["written"] = sorted(
            {str(path.parent.relative_to(f"{root}/out")) for path in written}
        )
    RECORDED.write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    main()
