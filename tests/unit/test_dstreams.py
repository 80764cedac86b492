import threading
from contextlib import suppress
from datetime import datetime
from operator import add, sub

import pytest
from tailrace.checkpoint.log import CheckpointLog
from tailrace.errors import ExecutorLost, Refused, UserCodeError
from tailrace.spark.dstream import (
    LabeledPoint,
    Receiver,
    StreamingContext,
    StreamingKMeans,
    StreamingLinearRegressionWithSGD,
    StreamingListener,
)

from tests.support.dstreams import START_S, collected, local_context
from tests.support.servers import wait_until


def total(values, before):
    return sum(values) + (before or 0)


def resumed(sc, folder="checkpoint"):
    return StreamingContext.getOrCreate(folder, lambda: StreamingContext(sc, 1))


def test_the_life_cycle_has_sparks_rules(tmp_path, capsys):
    with local_context(tmp_path) as (sc, runtime):
        ssc, other = StreamingContext(sc, 1), StreamingContext(sc, 1)
        with pytest.raises(ValueError, match="No output"):
            ssc.start()
        stream = ssc.queueStream([range(3)])
        with pytest.raises(ValueError, match="multiple of"):
            stream.window(1.5)
        with pytest.raises(ValueError, match="same slide"):
            stream.union(stream.window(2, 2))
        stream.pprint(2)
        other.queueStream([[1]]).pprint()
        ssc.start()
        assert StreamingContext.getActiveOrCreate(None, list) is ssc
        for late in (stream.count, stream.pprint, lambda: ssc.textFileStream(".")):
            with pytest.raises(RuntimeError, match="after starting"):
                late()
        with pytest.raises(RuntimeError, match="Only one"):
            other.start()
        runtime.tick(2)
        ssc.stop(stopSparkContext=False)
        with pytest.raises(RuntimeError, match="already been stopped"):
            ssc.start()
        other.start()
        assert StreamingContext.getActive() is other
    one, two = (
        f"{'-' * 43}\nTime: {datetime.fromtimestamp(START_S + n)}\n{'-' * 43}\n" for n in (1, 2)
    )
    assert capsys.readouterr().out == f"{one}0\n1\n...\n\n{two}\n"


def test_only_new_files_are_read_and_each_record_once(project):
    old = project.add(b"old\n")
    (binary := project.root / "binary").mkdir()
    for now_s, lines, records in ((0, ["a", "b"], [b"ab\n"]), (2, ["c"], [b"cd\n", b"\n\n\n"])):
        with local_context(project.root, now_s=START_S + now_s) as (sc, runtime):
            ssc = resumed(sc)
            texts = collected(ssc.textFileStream("in"))
            blocks = collected(ssc.binaryRecordsStream("binary", 3))
            ssc.start()
            runtime.tick()
            with (old if now_s else project.inbox / "new").open("a") as file:
                file.write("\n".join(lines))
            with (binary / "data").open("ab") as file:
                file.write(b"\n\n\n\n" if now_s else b"ab\ncd")
            runtime.tick()
            assert (texts, blocks) == ([[], lines], [[], records])
            assert runtime.query.progress.counts.input_rows == 3


def test_a_batch_that_is_run_again_counts_and_writes_once(project, monkeypatch):
    with local_context(project.root) as (sc, runtime):
        ssc, seen, pool_losses = StreamingContext(sc, 1), sc.accumulator(0), [True]
        words = ssc.textFileStream("in")
        words.foreachRDD(lambda rdd: rdd.foreach(lambda word: seen.add(1)))
        counts = words.map(lambda word: (word, 1)).updateStateByKey(total, 1)
        counts.saveAsTextFiles("out/counts", "txt")

        def careless(rdd):
            with monkeypatch.context() as patch, suppress(BaseException):
                if pool_losses and pool_losses.pop():
                    patch.setattr(runtime.query.pool, "compute", lose)
                rdd.count()

        def lose(*_):
            runtime.query.pool.close()
            raise ExecutorLost

        words.foreachRDD(careless)
        ssc.start()
        project.add(b"a\na\n")
        with pytest.raises(ExecutorLost):
            runtime.tick()
        assert not list(project.out.glob("counts*"))
        runtime.query.loop.recover()
        runtime.tick()
    written = {
        str(p.relative_to(project.out)): p.read_text() for p in project.out.glob("counts*/*[0S]")
    }
    assert written == {
        f"counts-{START_S + n}000.txt/{name}": text
        for n in (1, 2)
        for name, text in (("part-00000", "('a', 2)\n"), ("_SUCCESS", ""))
    }
    assert seen.value == 2
    assert not list(project.out.glob("_staging/*/*"))


def test_a_long_stop_empties_the_windows_and_skips_no_input(project):
    found = {}
    for now_s in (0, 100_000):
        with local_context(project.root, now_s=START_S + now_s) as (sc, runtime):
            ssc = resumed(sc)
            windows = ssc.textFileStream("in").countByValueAndWindow(10, 2)
            windows.foreachRDD(lambda at, rdd: found.update({at.timestamp(): rdd.collect()}))
            ssc.start()
            project.add(b"b\n" if now_s else b"a\n")
            runtime.tick(2)
    assert [(at - START_S, pairs) for at, pairs in found.items() if pairs] == [
        *((at, [("a", 1)]) for at in (2, 4, 6, 8, 10)),
        (100_002, [("b", 1)]),
    ]
    assert len(found) < 20
    assert "Skipping 99,9" in runtime.query.warnings


def test_only_get_or_create_resumes_and_only_a_graph_that_fits(tmp_path):
    def last_total(make, window=2):
        with local_context(tmp_path, now_s=START_S + len(runs)) as (sc, runtime):
            ones = (ssc := make(sc)).queueStream([[("k", 1)]] * 9)
            runs.append(collected(ones.window(window).updateStateByKey(total)))
            ssc.start()
            runtime.tick()
        return runs[-1][-1][0][1]

    def afresh(sc):
        (ssc := StreamingContext(sc, 1)).checkpoint("checkpoint")
        return ssc

    runs = []
    assert [last_total(make) for make in (afresh, resumed, afresh, resumed)] == [1, 3, 1, 3]
    with pytest.raises(Refused, match=r"keeps \[3000 ms.* keeps \[2000 ms"):
        last_total(resumed, window=3)


def test_the_checkpoint_is_incremental_and_levels_off(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    with local_context(tmp_path) as (sc, runtime):
        ssc = resumed(sc)
        passing = ssc.queueStream([[(f"{n}-{k}", 1) for k in range(40)] for n in range(50)])
        passing.reduceByKeyAndWindow(add, sub, 20, filterFunc=lambda p: p[1]).foreachRDD(id)
        lasting = ssc.queueStream([[(k, 1) for k in range(5000)]], default=[(7, 1)])
        totals = []
        lasting.window(25, 25).updateStateByKey(total).foreachRDD(totals.append)
        ssc.start()
        runtime.tick(25)
        large = runtime.query.loop._committer.last.state[-1]
        runtime.tick(25)
        state = runtime.query.loop._committer.last.state
        assert {run.blob for run in large} < {run.blob for run in state[-1]}
        assert [len(state[0]), sum(run.rows for run in state[1])] == [2, 20 * 40]
        assert totals[-1].lookup(7) == [50]


class Feed(Receiver):
    def __init__(self, password):
        self.password, self.starts = password, 0

    def onStart(self):
        self.starts += 1
        if self.starts == 1:
            self.store([{"n": 1}, (2, 3)])
            self.restart("The line dropped.")
        else:
            threading.Thread(target=self.store, args=("four",)).start()


class Events(StreamingListener):
    def __init__(self):
        self.seen = []

    def onReceiverStopped(self, event):
        self.seen.append(event.receiverInfo().streamId())

    def onBatchCompleted(self, event):
        info = event.batchInfo()
        self.seen.append((info.batchTime().milliseconds() // 1000 - START_S, info.numRecords()))


def test_what_a_receiver_stored_outlives_it_and_can_be_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr("tailrace.spark.dstream.receivers._RESTART_S", 0)
    blocks, events = tmp_path / "checkpoint/blocks/input0", Events()
    for run in range(2):
        with local_context(tmp_path) as (sc, runtime):
            (ssc := resumed(sc)).remember(30)
            ssc.addStreamingListener(events)
            stream = ssc.receiverStream(Feed("planted-secret"))
            stream.foreachRDD(id)
            ssc.start()
            wait_until(lambda: (blocks / f"{2 * run + 1:010}").exists(), "the blocks")  # noqa: B023
            if run:
                runtime.tick(12)
                first, second = stream.slice(START_S + 1, START_S + 2)
                assert (first.collect(), second.count()) == ([{"n": 1}, (2, 3), "four"] * 2, 0)
    assert events.seen == [0, (1, 6), *((n, 0) for n in range(2, 13)), 0]
    assert not any(b"planted" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


def test_a_failure_shows_the_users_traceback_and_commits_nothing(tmp_path):
    def output(rdd):
        raise KeyError("no such account")

    with local_context(tmp_path) as (sc, runtime):
        (ssc := resumed(sc)).queueStream([[1]]).foreachRDD(output)
        ssc.start()
        with pytest.raises(UserCodeError, match=r"^Traceback.*\n.*test_dstreams.py.*in output"):
            runtime.tick()
    assert not (tmp_path / "checkpoint/commits").exists()


def test_models_predict_before_they_learn_and_come_back_from_the_checkpoint(tmp_path, monkeypatch):
    def learn(folder, *stretches):
        predictions, done = {}, 0
        for batches in stretches:
            with local_context(tmp_path, now_s=START_S + done) as (sc, runtime):
                ssc = resumed(sc, folder)
                points = ssc.queueStream([[LabeledPoint(2 * n, [n])] for n in (1, 2, 3)])
                vectors = points.map(lambda point: point.features)
                line = StreamingLinearRegressionWithSGD(0.1, 2).setInitialWeights([0.0])
                means = StreamingKMeans().setInitialCenters([[0.0], [9.0]], [1, 1])
                line.trainOn(points)
                means.trainOn(vectors)
                line.predictOn(vectors).foreachRDD(lambda t, r: predictions.update({t: r.first()}))
                ssc.start()
                runtime.tick(batches)
                if (done := done + batches) < 3:
                    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
                        patch.setattr(CheckpointLog, "commit", lambda *_: 1 / 0)
                        runtime.tick()
        return list(predictions.values()), means.latestModel().centers.tolist()

    predictions, centers = learn("straight", 3)
    assert (predictions[0], centers) == (0, [[1.5], [9]])
    assert 0 < predictions[1] < 4
    assert learn("interrupted", 1, 1, 1) == (predictions, centers)
