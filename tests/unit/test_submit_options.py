"""Each of spark-submit's options has its effect, is harmless, or is refused with the way on."""

import pickle
import shlex
import sys
import tarfile
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread
from unittest import mock

import pytest
from tailrace.cli import jobs
from tailrace.cli.main import app
from tailrace.errors import QueryError
from tailrace.runtime.session import Session
from tailrace.spark.classic import deployment
from tailrace.spark.connect.host import Host
from tailrace.spark.dstream import SparkFiles
from tailrace.spark.udfs.pickled import Pickled
from typer.testing import CliRunner

KAFKA = "org.apache.spark:spark-sql-kafka-0-10_2.12:3.5.1"


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Takes a command line and the builder's settings, and gives the host just before the job."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(deployment, "cores", lambda: 8)

    def launch(line, builder=None):
        with mock.patch.object(jobs, "run_job") as run:
            result = CliRunner().invoke(app, ["submit", *shlex.split(line), "job.py", "--name"])
        if result.exit_code:
            raise QueryError(result.output)
        manifest, servers, _ = run.call_args.args
        assert manifest.spec.python.args == ["--name"]
        host = Host(runtime=Session(servers.ray_address), spec=manifest.spec, folder=tmp_path)
        (launched := deployment.Deployment(host)).apply({})
        launched.apply(builder or {})
        return host

    with mock.patch.dict(SparkFiles.added, clear=True):
        yield launch


@pytest.mark.parametrize(
    ("line", "executors"),
    [
        ("", None),
        ("--master local", 1),
        ("--master=local[3] --num-executors 5", 3),
        ("--master local[64,2]", 8),
        ("--master local[*]", None),
        ("--master local[3] --executors 12", 12),
        ("--master yarn --num-executors 2 --executor-cores 3 --executor-memory 4g", 6),
        ("--master spark://m:7077 --total-executor-cores 4 --driver-memory 1g --queue q", 4),
        ("--ray-address head:6379 --num-executors 10 --executor-cores 2", 20),
        ("--ray-address head:6379 --master local[2]", None),
    ],
)
def test_cores_become_executors(launch, line, executors):
    host = launch(line, {"spark.master": "local[2]", "spark.executor.instances": "7"})
    assert host.spec.executors.replicas == executors


def test_an_option_wins_over_conf_and_that_over_the_files(launch, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    monkeypatch.setenv("PYSPARK_SUBMIT_ARGS", "--conf spark.a=0 -c 'spark.e=x y' pyspark-shell")
    Path("spark-defaults.conf").write_text("spark.a 1\nspark.b 1\nspark.app.name 1\n")
    text = "# Zone\r\nspark.b : 2\r\nspark.c\t2 \r\nspark.d=é,\\\r\n   f\r\n"
    Path("own.conf").write_text(text, "utf-8-sig")
    line = "--name 4 -c spark.app.name=3 --conf spark.c=3=3 --properties-file own.conf"
    settings = launch(f"{line} --load-spark-defaults").settings()
    values = [settings.get(f"spark.{key}") for key in ("a", "b", "c", "app.name", "d", "e")]
    assert values == ["1", "2", "3=3", "4", "é,f", "x y"]
    settings = launch("--driver-java-options '-Duser.timezone=Asia/Tokyo -Dspark.f=5'").settings()
    assert (settings.time_zone, settings.get("spark.f")) == ("Asia/Tokyo", "5")


@pytest.mark.parametrize(
    ("line", "builder", "is_3", "is_inferred"),
    [
        ("--spark-version 3.5", {}, True, False),
        (f"--packages 'org.postgresql:postgresql:42.7.1, {KAFKA}'", {}, True, True),
        ("", {"spark.jars.packages": KAFKA}, True, True),
        ("--jars /opt/spark-sql-kafka-0-10_2.12-3.3.0.jar", {}, True, True),
        ("--packages org.apache.spark:spark-avro_2.11:2.4.8", {}, True, True),
        ("--spark-version 4", {"spark.jars.packages": KAFKA}, False, False),
        ("--packages org.apache.spark:spark-avro_2.13:4.0.3", {}, False, False),
        ("--packages org.apache.kafka:kafka-clients:3.5.1 --jars hadoop-aws-3.3.4.jar", {}, 0, 0),
    ],
)
def test_sparks_own_jars_tell_its_version(launch, caplog, line, builder, is_3, is_inferred):
    assert launch(line, builder).settings().semantics.is_spark_3 == is_3
    assert ["Spark 3.5's defaults" in each for each in caplog.messages] == [True] * is_inferred


def test_what_has_no_effect_is_said_once(launch, caplog):
    launch("--master k8s://https://h --supervise --class X --jars https://u:secret@h/own.jar?k=v")
    assert len(caplog.messages) == 3
    assert "no JVM to load own.jar." in caplog.text and "secret" not in caplog.text


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--keytab a --principal b", "kinit"),
        ("--proxy-user a", "as that user"),
        ("--kill driver-1", "Ctrl-C"),
        ("--master locale", "--master takes local, "),
        ("--deploy-mode remote", "client or cluster"),
        ("--num-executors 0", "a positive number"),
        ("--spark-version 5", "3.5"),
        ("--properties-file none.conf", "none.conf: No such file"),
        ("--py-files none.zip", "none.zip does not exist"),
        ("--files adl://store/a", "adl:// is not supported"),
        (f"--archives {__file__}", "as a tar or zip"),
    ],
)
def test_refusals(launch, line, said):
    with pytest.raises(QueryError, match=said):
        launch(line)


def test_files_are_found_wherever_they_come_from(launch, tmp_path):
    (source := tmp_path / "source").mkdir()
    for name in ("plain", "renamed", "served", "built", "packed"):
        (source / name).write_text(name)
    (source / "own_module.py").write_text("VALUE = 1")
    with zipfile.ZipFile(source / "modules.zip", "w") as archive:
        archive.writestr("zipped_module.py", "VALUE = 2")
    with tarfile.open(source / "data.tgz", "w:gz") as archive:
        archive.add(source / "packed", "in/packed")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=source)) as web:
        Thread(target=web.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{web.server_port}/served?v=1"
        launch(
            f"--files source/plain,file://{source}/renamed#other,{url} "
            f"--py-files source/own_module.py,local://{source}/modules.zip "
            "--archives source/data.tgz#data",
            {"spark.files": "source/built"},
        )
    names = ("plain", "other", "served", "built", "data/in/packed")
    texts = ["plain", "renamed", "served", "built", "packed"]
    assert [Path(SparkFiles.get(name)).read_text() for name in names] == texts
    assert [Path(SparkFiles.getRootDirectory(), name).read_text() for name in names] == texts
    assert not Path(SparkFiles.get("absent")).exists() and not Path("plain").exists()
    assert (__import__("own_module").VALUE, __import__("zipped_module").VALUE) == (1, 2)


def test_for_a_cluster_files_are_in_the_working_folder(launch, tmp_path):
    for folder in ("test", "live"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "app.json").write_text(folder)
    launch("--master yarn --deploy-mode cluster --files test/app.json")
    assert Path("app.json").read_text() == "test"
    with pytest.raises(QueryError, match="not the added file of that name"):
        launch("--master yarn --files live/app.json")


def test_on_a_cluster_functions_take_their_files_along(launch):
    Path("rates").write_text("2")
    Path("sent_module.py").write_text("VALUE = 3")
    launch("--ray-address head:6379 --files rates --py-files sent_module.py")
    sent = pickle.dumps(Pickled.holding(lambda: Path(SparkFiles.get("rates")).read_text()))
    for name in ("rates", "sent_module.py"):  # As on another machine.
        Path(name).unlink()
    assert pickle.loads(sent).loaded() == "2" and __import__("sent_module").VALUE == 3
