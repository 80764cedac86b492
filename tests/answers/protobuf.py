"""Records real Spark's answers to the calls in recorded/protobuf/cases.txt.

python -m tests.answers.protobuf
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.answers import recording

FOLDER = recording.FOLDER / "protobuf"
ANSWERS = FOLDER / "answers.jsonl"
_IN_FULL = "'ignoreNullFields', 'false', 'timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS'"


def write_descriptors(file):
    sources = [each.name for each in sorted(FOLDER.glob("*.proto"))]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports"]
    subprocess.run([*protoc, f"-o{file}", *sources], cwd=FOLDER, check=True)


def answer(spark, line, descriptors):
    """Either engine gives this. An error is `refused` before any row is read, or else `failed`."""
    stage = "refused"
    try:
        call = line.replace("FILE", f"'{descriptors}'")
        frame = spark.sql(f"SELECT {call} AS v")
        kind, stage = frame.schema[0].dataType.simpleString(), "failed"
        shown = "hex(v)" if kind == "binary" else f"to_json(v, map({_IN_FULL}))"
        return {"line": line, "type": kind, "value": frame.selectExpr(shown).first()[0]}
    except Exception as error:
        named = re.search(r"\[[A-Z_.]+\]", str(error))
        return {"line": line, stage: named[0] if named else type(error).__name__}


def spark_jar():
    from tests.support import servers, spark

    artifact = f"org.apache.spark:spark-protobuf_2.13:{spark.VERSION}"
    return next(servers.maven_jars("spark-protobuf", [artifact]).glob("spark-protobuf*"))


if __name__ == "__main__":
    if sys.argv[1:]:
        session, lines = recording.session(), recording.lines_of(FOLDER / "cases.txt")
        found = (answer(session, line, sys.argv[1]) for line in lines)
        ANSWERS.write_text("".join(f"{json.dumps(each, ensure_ascii=False)}\n" for each in found))
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_descriptors(file := Path(folder, "all.desc"))
            os.environ["PYSPARK_SUBMIT_ARGS"] = f"--driver-class-path {spark_jar()} pyspark-shell"
            recording.in_spark("tests.answers.protobuf", str(file))
