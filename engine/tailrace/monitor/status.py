"""The status of a query right now, as opposed to the progress of its past batches."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tailrace.connectors.protocols.sources import Lag
from tailrace.monitor.bottleneck import Bottleneck
from tailrace.monitor.events import Rebuilding


@dataclass(frozen=True, kw_only=True)
class DriverStatus:
    has_worked: bool
    """Whether a batch has committed in this run, or the driver has found nothing to do."""
    has_batch: bool
    """Whether a batch is running."""
    stalled_s: float
    """How long the driver has been trying to finish one batch."""
    retrying: str | None
    scheduling_delay_s: float
    is_behind: bool = False
    """Whether the delay is over its target, or was so at the commit that has just been made."""
    bottleneck: Bottleneck | None = None
    """Where most of the recent time went."""
    lags: Mapping[str, Lag]
    executors: int
    wanted_executors: int
    advised_executors: int | None
    failures: Mapping[str, int]
    """Failed attempts, by what failed: `checkpoint`, `executor`, `connector` or `cleanup`."""
    rebuilding: Rebuilding | None = None
    receivers: Mapping[str, str | None] = field(default_factory=dict)
    """For each source with a receiver, why it is not connected."""
