import pytest

from moorage_cli.look.text import duration

SHOWN = {-5: "0s", 119: "119s", 3569: "59m", 3570: "1h", 7140: "1h59m", 12540: "3h29m"}
SHOWN |= {10790: "3h", 86369: "23h59m", 86370: "1d", 190000: "2d5h"}


@pytest.mark.parametrize(("seconds", "text"), SHOWN.items())
def test_long_durations_have_two_units(seconds, text):
    assert duration(seconds) == text
