"""The search for a set of victims."""

from hypothesis import given, settings
from hypothesis import strategies as st

from moorage_core.quota.minimal_set import minimal_set


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 9), max_size=8), st.integers(0, 30))
def test_the_set_is_enough_and_has_none_to_spare(sizes, need):
    out = []
    chosen = minimal_set(sizes, out.append, out.remove, lambda: sum(out) >= need)
    if sum(sizes) < need:
        assert chosen is None
    else:
        assert sum(chosen) == sum(out) >= need
        assert all(sum(chosen) - size < need for size in chosen)
