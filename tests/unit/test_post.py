import pytest
from tailrace.dataflow.epoch_messages import Undelivered
from tailrace.errors import ExecutorLost
from tailrace.executor.continuous.exchange import EpochExchange, Round


@pytest.fixture
def shipments():
    sent = []
    post = EpochExchange(0, 2, lambda _, shipment: sent.append(shipment))
    post.ship(1, 7, 1, {"rows": b"a"}, False)
    post.ship(1, 7, 1, {}, True)
    post.ship(1, 8, 1, {"rows": b"b"}, False)
    return sent


def test_rows_for_the_next_epoch_outlast_this_one(shipments):
    post = EpochExchange(1, 2, None)
    for shipment in shipments:
        post.receive(shipment)
    assert post.arrived(7, 1) == Round([{"rows": b"a"}, {}], markers=1)
    post.forget(7)
    assert post.arrived(8, 1) == Round([{"rows": b"b"}], markers=0)


def test_a_gap_or_a_failed_call_fails_the_epoch(shipments):
    for signal in (shipments[1], Undelivered()):
        with pytest.raises(ExecutorLost, match="lost on their way"):
            EpochExchange(1, 2, None).receive(signal)
