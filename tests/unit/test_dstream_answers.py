"""RDDs and DStreams give what real PySpark gave."""

import pytest
from tailrace.spark.dstream import StreamingContext

from tests.answers import dstreams
from tests.support.dstreams import START_S, local_context


@pytest.mark.parametrize("case", dstreams.cases("expressions"), ids=lambda case: case["text"][:40])
def test_an_expression_gives_sparks_value(case, tmp_path):
    with local_context(tmp_path) as (sc, _):
        assert dstreams.evaluated(case["text"], sc, tmp_path) == case["value"]


def test_files_have_sparks_layout(tmp_path):
    [files] = dstreams.cases("files")
    for name, data in files.items():
        (tmp_path / name).write_bytes(bytes.fromhex(data))
    with local_context(tmp_path) as (sc, _):
        for rdd in (sc.pickleFile("pickles"), sc.sequenceFile("sequence")):
            assert rdd.collect() == [("é" * 100, 1.5), ("b", -2.0)]
        rdd.saveAsSequenceFile("our-sequence")
        rdd.saveAsPickleFile("our-pickles")
    theirs, ours = ((tmp_path / n).read_bytes() for n in ("sequence", "our-sequence/part-00000"))
    marker = theirs.index(bytes(6)) + 6  # It is random.
    assert (ours[:marker], ours[marker + 16 :]) == (theirs[:marker], theirs[marker + 16 :])
    theirs, ours = ((tmp_path / n).read_bytes() for n in ("pickles", "our-pickles/part-00000"))
    [their_arrays, our_arrays] = (data[data.index(b"\xac\xed") :] for data in (theirs, ours))
    assert (our_arrays[:24], our_arrays[28:47]) == (their_arrays[:24], their_arrays[28:47])


@pytest.mark.parametrize("case", dstreams.cases("pipelines"), ids=lambda case: case["seed"])
def test_a_pipeline_gives_sparks_batches_across_restarts_and_rescales(case, tmp_path):
    found, done = {}, 0

    def keep(time, rdd):
        found[str(round(time.timestamp() - START_S))] = sorted(map(repr, rdd.collect()))

    def set_up():
        dstreams.built(case["text"], ssc := StreamingContext(sc, 1), 1).foreachRDD(keep)
        return ssc

    for executors, until in ((2, 2 + case["seed"] % 3), (3, 7), (1, dstreams.BATCHES)):
        with local_context(tmp_path, executors, START_S + done) as (sc, runtime):
            StreamingContext.getOrCreate("checkpoint", set_up).start()
            runtime.tick(until - done - 1)
            runtime.query.pool.close()
            runtime.query.pool.size += 1
            runtime.tick()
            done = until
    assert found == case["batches"]
