from hypothesis import given, settings
from hypothesis import strategies as st

from fedward.report.charts import Axis


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.floats(0, 1e5), min_size=1, max_size=4))
def test_an_axis_spans_its_values_with_a_few_ticks(values):
    axis = Axis.over("", values)
    assert 2 <= len(axis.ticks) <= 8
    assert all(0 <= axis.place(value, 0, 100) <= 100 for value in values)
