"""Real Spark, in an environment of its own, as a peer and as the source of expected answers."""

import sys
import tarfile
import tempfile
import venv
from pathlib import Path

from tests.support.servers import CACHE, maven_jars, or_skip, run_tool

VERSION = "4.3.0"
_EXAMPLES = "/deps/examples"


def python(version=VERSION):
    folder = CACHE / ("spark" if version == VERSION else f"spark-{version}")
    program = folder / "bin" / "python"
    if not (folder / "bin" / "spark-submit").exists():
        venv.create(folder, with_pip=True)
        run_tool(str(program), "-m", "pip", "install", "-q", "--no-compile", f"pyspark=={version}")
    return str(program)


def install_examples():
    """Only unpacks them, since building the package takes many times as long."""
    folder = CACHE / f"spark-examples-{VERSION}"
    if not folder.is_dir():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", scratch]
            run_tool(*download, "--no-cache-dir", f"pyspark=={VERSION}")
            with tarfile.open(next(Path(scratch).glob("*.tar.gz")), "r|gz", bufsize=1 << 16) as tar:
                tar.extractall(scratch, (m for m in tar if _EXAMPLES in m.name), filter="data")
            next(Path(scratch).glob(f"*{_EXAMPLES}")).rename(folder)
    return folder


def examples():
    """The folder of the Python examples that the pyspark package ships. Needs no Java."""
    with or_skip("The pyspark package"):
        return install_examples()


def environment():
    connector = f"org.apache.spark:spark-sql-kafka-0-10_2.13:{VERSION}"
    jars = maven_jars("spark-kafka", [connector])
    wanted = ("spark-sql-kafka", "spark-token-provider", "kafka-clients", "commons-pool2")
    return {
        "SPARK_KAFKA_JARS": ":".join(str(j) for j in jars.iterdir() if j.name.startswith(wanted)),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": python(),
        "TZ": "UTC",
    }
