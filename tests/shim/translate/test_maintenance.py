import pytest

from moorage_shim.kube.meta import Meta
from moorage_shim.translate.maintenance import MAINTENANCE, windows_of

EIGHT = 1_904_112_000  # 2030-05-04T08:00Z


def read(text):
    windows, fault = windows_of(Meta(annotations={MAINTENANCE: text}))
    return [(each.start - EIGHT, each.end - EIGHT) for each in windows], fault


def test_a_window_has_an_end_or_a_duration_and_any_zone():
    text = "2030-05-04T08:00Z/1h30m, 2030-05-04T12:00:00+02:00 / 2030-05-04T11:00:00Z,"
    assert read(text) == ([(0, 5400), (7200, 10_800)], "")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tomorrow", "START/END"),
        ("2030-05-04T08:00/4h", "with its zone"),
        ("0001-01-01T00:00Z/4h", "with its zone"),
        ("2030-05-04T08:00Z/4 hours", "a duration"),
        ("2030-05-04T08:00Z/2030-05-04T07:00Z", "end after it starts"),
    ],
)
def test_a_slip_is_named_and_lifts_no_other_window(text, cause):
    windows, fault = read(f"{text},2030-05-04T08:00Z/1s")
    assert (windows, text in fault, cause in fault) == ([(0, 1)], True, True)


def test_a_node_has_a_bounded_number_of_windows():
    windows, fault = read(",".join(["2030-05-04T08:00Z/1s"] * 5000))
    assert (len(windows), "first 32" in fault) == (32, True)
