import pytest
from tailrace.executor.continuous.utilization import StepTimes


@pytest.mark.parametrize(
    ("steps", "busy"),
    [([0.002] * 500, 0.002), ([0.002, 0.008] * 100, 0.602), ([0.05] * 20, 0.905)],
    ids=["nearly empty steps", "some rows", "full steps"],
)
def test_a_second_of_steps_is_as_busy_as_its_rows_make_it(steps, busy):
    times = StepTimes()
    for seconds in steps:
        times.add(seconds)
    assert times.variable_s == pytest.approx(busy)
