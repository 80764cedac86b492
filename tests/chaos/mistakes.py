"""What operators do wrong. Each must change nothing, or be refused and then put right."""

import time
import uuid
from contextlib import suppress

from tests.chaos import faults, workload
from tests.support.processes import paused

_OLD_COPY = "So that is an old copy, or one of two"


def _checkpoint(testbed):
    return testbed.spec["checkpoint"]["location"].removeprefix(f"{testbed.bucket}/")


def _backup(testbed):
    """A write that is in flight may or may not be in it."""
    folder, files = _checkpoint(testbed), {}
    for each in testbed.store.list(folder).collect():
        with suppress(FileNotFoundError):
            files[each["path"].removeprefix(folder)] = testbed.store.get(each["path"]).bytes()
    return files


def _put_in_place(testbed, files):
    folder = _checkpoint(testbed)
    if there := [each["path"] for each in testbed.store.list(folder).collect()]:
        testbed.store.delete(there)
    for key, data in files.items():
        testbed.store.put(folder + key, data)


def other_query_on_the_checkpoint(testbed, chance):
    other = testbed.spec["sql"].replace("sum(id)", "max(id)")
    testbed.expect_refusal("Nothing was written", sql=other)


def restore_and_delete_checkpoint(testbed, chance):
    with paused(testbed.driver.process):
        old = _backup(testbed)
    testbed.wait_for_output()
    testbed.driver.kill_with_children()
    newest = _backup(testbed)
    for files, refusal in [(old, _OLD_COPY), ({}, "from the same sources")]:
        _put_in_place(testbed, files)
        testbed.expect_refusal(refusal)
    _put_in_place(testbed, newest)
    testbed.start_driver(chance.randint(1, 3))


def copy_checkpoint_and_run_both(testbed, chance):
    """The copy gets ahead while the original stands still."""
    with paused((old := testbed.driver).process):
        files = _backup(testbed)
        testbed.spec["checkpoint"] = {"location": f"{testbed.bucket}/{uuid.uuid4().hex}/checkpoint"}
        _put_in_place(testbed, files)
        testbed.start_driver(chance.randint(1, 3))
        testbed.wait_for_output()
    testbed.expect_stop(old, _OLD_COPY)


def _wait_for_upload(testbed):
    last = testbed.upload.rows - 1
    row = "file", last, workload.right_value("file", last)
    testbed.wait(lambda: row in testbed.messages.rows, "the file's rows")


def rewrite_input(testbed, chance):
    """An upload starts again, stalls within what has been read, and then goes further."""
    upload = testbed.upload
    for _ in range(1 if upload.rows else 2):
        data = upload.next_version()
        with upload.path.open("wb", buffering=0) as file:
            file.write(data[: (half := chance.randrange(len(data) // 3))])
            time.sleep(chance.random())
            file.write(data[half:])
        _wait_for_upload(testbed)


def edit_input(testbed, chance):
    rewrite_input(testbed, chance)
    data = (path := testbed.upload.path).read_bytes()
    (draft := testbed.folder / "edited").write_bytes(data.replace(b": 7}", b": 8}"))
    draft.replace(path)
    testbed.expect_stop(testbed.driver, "was edited")
    path.write_bytes(data)
    testbed.start_driver(chance.randint(1, 3))


def stop_one_of_three_brokers(testbed, chance):
    with testbed.kafka.without(chance.choice(testbed.kafka.brokers)):
        testbed.wait_for_output()


WEIGHTS = dict.fromkeys(
    [other_query_on_the_checkpoint, restore_and_delete_checkpoint, copy_checkpoint_and_run_both],
    0.5,
)
SHORT_RUN = [*WEIGHTS, rewrite_input, stop_one_of_three_brokers]
WITH_FILES_AND_CLUSTER = dict.fromkeys(
    [*SHORT_RUN, edit_input, faults.kill_executor, faults.kill_driver, faults.s3_fails], 1
)
