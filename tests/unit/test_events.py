import pyarrow as pa
import pytest
from ray import cloudpickle
from ray._private.arrow_serialization import _arrow_table_reduce
from tailrace.monitor.events import Committed, EarlyRows


@pytest.mark.parametrize("kind", [Committed, EarlyRows])
def test_ray_can_send_rows_that_have_a_name_twice(kind, monkeypatch):
    monkeypatch.setitem(cloudpickle.CloudPickler.dispatch, pa.Table, _arrow_table_reduce)
    event = kind(1, pa.table([[1], ["a"]], ["id", "id"]))
    with pytest.raises(KeyError):
        cloudpickle.dumps(event.rows)
    assert cloudpickle.loads(cloudpickle.dumps(event)) == event
