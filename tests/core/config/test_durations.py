import pytest

from moorage_api.duration import duration_or_seconds
from moorage_core.config.settings import PROPERTIES, problem_with, settings_of


@pytest.mark.parametrize(("text", "hours"), [("7d", 168), ("1d12h", 36), ("0.5d", 12)])
def test_moorages_own_properties_take_days(text, hours):
    fields = {key: name for key, (name, read) in PROPERTIES.items() if read is duration_or_seconds}
    settings = settings_of(dict.fromkeys(fields, text))
    assert {getattr(settings, name) for name in fields.values()} == {hours * 3600}


@pytest.mark.parametrize("key", ["preemption.delay", "quota.preemption.delay"])
def test_yunikorns_properties_take_none(key):
    assert "no unit above hours" in problem_with(key, "1d")
    assert problem_with(key, "24h") is None
