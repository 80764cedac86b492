"""One job with several queries, watched in one browser."""

import re
import subprocess

import pytest
from selenium.webdriver import ActionChains

from tests.support import servers
from tests.support.browser import chromium
from tests.support.local import Project
from tests.support.processes import TAILRACE

MARKUP = '<a href="/x">a</a><b>b</b>&amp;<img src=x onerror=alert(1)>'
JOB = """
import sys, time
from pathlib import Path
from pyspark.sql import SparkSession, functions as F
from pyspark.streaming import StreamingContext

markup, spark = sys.argv[1], SparkSession.builder.getOrCreate()
words = spark.readStream.schema("ts TIMESTAMP, k STRING, v BIGINT").json("in")
sums = words.withWatermark("ts", "0 seconds").groupBy(
    F.col("k").alias(markup), F.upper("k").alias("loud"), F.window("ts", "1 hour")
).agg(F.sum("v").alias("<i>sum</i>"))
sums.writeStream.queryName(markup).outputMode("update").format("dashboard").options(
    xAxis=markup, series="loud"
).start()

def write(rows, batch):
    if Path("fail").exists():
        raise ValueError(markup)
    time.sleep(3 * Path("slow").exists())

ticks = spark.readStream.format("rate").option("rowsPerSecond", 100).load()
ticks.writeStream.queryName("ticks").trigger(processingTime="1 second").foreachBatch(write).start()
streaming = StreamingContext(spark.sparkContext, 2)
streaming.textFileStream("in").count().foreachRDD(lambda rdd: rdd.collect())
streaming.start()
streaming.awaitTermination()
"""


class Page:
    def __init__(self, browser, project, url):
        self.browser, self.project, self.url = browser, project, url

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.browser.execute_script(script, selector)

    def wait_for(self, selector, wanted):
        def is_there():
            return any(wanted in text for text in self.texts(selector))

        servers.wait_until(is_there, f"{wanted} in {selector}", 150, 0.3)

    def press(self, label):
        self.wait_for("nav button", label)
        script = "[...document.querySelectorAll('button')].find(b => b.textContent == arguments[0])"
        self.browser.execute_script(f"{script}.click()", label)
        self.wait_for("nav button[aria-pressed=true]", label)

    def require_no_markup(self):
        assert self.texts("main a, main img, h1 *, #result b, #result i") == []
        problems = [entry["message"] for entry in self.browser.get_log("browser")]
        assert [problem for problem in problems if "401" not in problem] == []


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("ui"))
    project.add([{"ts": 7200, "k": MARKUP, "v": 2**53}])
    (project.root / "job.py").write_text(JOB)
    command, log = [*TAILRACE, "submit", "--executors=1", "job.py", MARKUP], project.root / "log"
    with (
        servers.or_skip("Chromium"),
        chromium() as browser,
        log.open("w") as out,
        subprocess.Popen(command, cwd=project.root, stdout=out, stderr=out) as job,
    ):
        try:
            url = servers.wait_until(lambda: re.search(r"http://\S+\n", log.read_text()), "the UI")
            yield Page(browser, project, url[0].strip())
        finally:
            job.terminate()
            print(log.read_text())


def test_without_the_token_the_page_asks_for_it(page):
    address, _, token = page.url.partition("#token=")
    page.browser.get(address)
    page.wait_for("#login:not([hidden])", "token")
    assert page.texts("#name") == [""]
    page.browser.find_element("id", "token").send_keys(f"{token}\n")
    page.wait_for("#name", "job")


def test_a_dashboard_updates_exactly_and_markup_stays_text(page):
    page.browser.get(page.url)
    page.press(MARKUP)
    page.wait_for("#rows td", str(2**53))
    page.project.add([{"ts": 7201, "k": MARKUP, "v": 1}, {"ts": 7201, "k": "z", "v": 2**52}])
    page.wait_for("#rows td", str(2**53 + 1))
    assert sorted(page.texts("#rows td:first-child")) == [MARKUP, "z"]
    assert page.texts("#name") == [f"job / {MARKUP}"]
    page.wait_for("#rows th", MARKUP)
    page.wait_for("#result .x-tick", MARKUP[:20])
    page.wait_for("#result .legend button", MARKUP.upper()[:30])
    servers.wait_until(lambda: "z" in page.texts("#result .x-tick"), "the chart", 150, 0.3)
    bars = page.browser.find_elements("css selector", "#result .chart rect")
    assert len(bars) == 2
    ActionChains(page.browser).move_to_element(bars[0]).perform()
    page.wait_for("#result .tip", f"{MARKUP[:40]}…: {MARKUP}")
    page.wait_for("#result .tip", f"<i>sum</i>: {2**53 + 1}")
    page.browser.find_element("css selector", "#result .legend button").click()
    assert len(page.browser.find_elements("css selector", "#result .chart rect")) == 1
    page.require_no_markup()

    page.project.add(f'{{"ts": 1, "k": "<b>late</b>", "v": 1}}\n{MARKUP}\n'.encode())
    page.press("Monitor")
    page.wait_for("#late td", "<b>late</b>")
    page.wait_for("#bad td", MARKUP)
    page.wait_for("#plan .part.stateful", "Aggregate sum(v)")
    page.require_no_markup()


def test_a_dstream_program_shows(page):
    page.browser.get(page.url)
    page.press("dstream")
    page.wait_for("#plan .part.program", "DStream program")
    page.wait_for("#batches td", ":")


def test_charts_move_and_a_slowed_sink_is_named(page):
    page.browser.get(page.url)
    page.press("ticks")
    script = "return document.querySelector('#charts .line')?.getAttribute('d')"
    page.wait_for("#batches td", ":")
    lines = set()

    def has_moved():
        lines.add(page.browser.execute_script(script))
        return len(lines - {None}) >= 2

    servers.wait_until(has_moved, "the chart to move", 150, 0.3)
    (page.project.root / "slow").touch()
    page.wait_for("#diagnosis.warning", "The sink foreach_batch is slowest")
    assert page.texts("#plan .blamed h3") == ["Sink foreach_batch"]
    (page.project.root / "fail").touch()
    page.wait_for("#diagnosis.bad", MARKUP)
    page.require_no_markup()
