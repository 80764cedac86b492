from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from confluent_kafka import OFFSET_INVALID
from confluent_kafka.admin import AdminClient
from tailrace.connectors.kafka.cluster import Cluster, Topic
from tailrace.errors import Unavailable

from tests.support.servers import free_port


def test_a_partition_left_unanswered_is_an_outage_and_no_offset(monkeypatch):
    def list_offsets(self, wanted, **_):
        answers = {place: Future() for place in wanted}
        for answer, offset in zip(answers.values(), [5, OFFSET_INVALID], strict=True):
            answer.set_result(SimpleNamespace(offset=offset))
        return answers

    monkeypatch.setattr(AdminClient, "list_offsets", list_offsets)
    with pytest.raises(Unavailable):
        Cluster(f"127.0.0.1:{free_port()}").offsets({"t": Topic("id", 2)}, earliest=False)
