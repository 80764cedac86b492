"""The rows that one executor exchanges with the others. They are numbered, so that a loss shows."""

from collections import defaultdict
from dataclasses import dataclass, field

from tailrace.dataflow.epoch_messages import Send, Shipment, Undelivered
from tailrace.dataflow.messages import ShuffleBlock
from tailrace.errors import ExecutorLost


@dataclass
class Round:
    """What has come from the other executors for one round of an epoch."""

    parcels: list[ShuffleBlock] = field(default_factory=list)
    markers: int = 0


class EpochExchange:
    def __init__(self, executor: int, executors: int, send: Send) -> None:
        self._executor, self._send = executor, send
        self._sent, self._received = [0] * executors, [0] * executors
        self._epochs: dict[int, dict[int, Round]] = defaultdict(lambda: defaultdict(Round))

    def ship(self, peer: int, epoch: int, number: int, parcel: ShuffleBlock, is_last: bool) -> None:
        self._send(peer, Shipment(self._executor, self._sent[peer], epoch, number, parcel, is_last))
        self._sent[peer] += 1

    def receive(self, shipment: Shipment | Undelivered) -> None:
        """It may be for the next epoch, if its sender was done with this one."""
        if isinstance(shipment, Undelivered) or shipment.number != self._received[shipment.sender]:
            raise ExecutorLost("Rows were lost on their way between two executors.")
        self._received[shipment.sender] += 1
        arrived = self.arrived(shipment.batch, shipment.round)
        arrived.parcels.append(shipment.parcel)
        arrived.markers += shipment.is_last

    def arrived(self, epoch: int, number: int) -> Round:
        return self._epochs[epoch][number]

    def forget(self, epoch: int) -> None:
        self._epochs.pop(epoch, None)
