import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage_api.quantity import (
    MAX_AMOUNT,
    QuantityError,
    format_quantity,
    human_quantity,
    human_resources,
    parse_quantity,
    parse_resources,
)


@pytest.mark.parametrize(
    ("name", "text", "amount"),
    [
        ("cpu", "2", 2000),
        ("cpu", "0.5", 500),
        ("cpu", 0.1, 100),
        ("cpu", "+.5", 500),
        ("cpu", "500m", 500),
        ("cpu", "1n", 1),
        ("cpu", "1500u", 2),
        ("cpu", "1e-999999999", 1),
        ("cpu", "-0", 0),
        ("memory", "0e999999999", 0),
        ("memory", "1.5Gi", 1610612736),
        ("memory", "0.1Ki", 103),
        ("memory", "1.G", 10**9),
        ("memory", "1E", 10**18),
        ("memory", "1E3", 1000),
        ("memory", "100m", 1),
        ("memory", "9223372036854775807", MAX_AMOUNT),
        ("nvidia.com/gpu", 8, 8),
    ],
)
def test_quantities_are_exact_and_round_up(name, text, amount):
    assert parse_quantity(name, text) == amount


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("-1", "negative"),
        ("-1n", "negative"),
        ("9223372036854776", "overflows"),
        ("8Ei", "overflows"),
        ("1e999999999", "overflows"),
        ("1" * 5000, "longer than"),
        *[(bad, "not a quantity") for bad in ("", ".", "Gi", "1GB", "1K", "1 Gi", "1e", "nan")],
        (True, "not a quantity"),
    ],
)
def test_a_bad_quantity_names_the_resource_and_the_cause(text, cause):
    with pytest.raises(QuantityError, match=f"^cpu: .*{cause}"):
        parse_resources({"cpu": text})


@pytest.mark.parametrize(
    ("name", "amount", "canonical", "human"),
    [
        ("cpu", 0, "0", "0"),
        ("cpu", 250, "250m", "250m"),
        ("cpu", 1500, "1500m", "1.5"),
        ("cpu", -1500, "-1500m", "-1.5"),
        ("cpu", 10_000, "10", "10"),
        ("cpu", 2_000_000, "2k", "2000"),
        ("memory", 3 << 29, "1536Mi", "1.5Gi"),
        ("memory", 5 * 10**12, "5T", "4.5Ti"),
        ("memory", 1023, "1023", "1023"),
        ("pods", 1024, "1024", "1024"),
    ],
)
def test_amounts_have_an_exact_and_a_short_spelling(name, amount, canonical, human):
    assert format_quantity(name, amount) == canonical
    assert human_quantity(name, amount) == human


def test_resources_read_in_name_order():
    assert human_resources({"memory": 1 << 30, "cpu": 500}) == "cpu=500m, memory=1Gi"


@settings(derandomize=True)
@given(st.sampled_from(["cpu", "memory", "pods"]), st.integers(0, 2**23 - 1), st.integers(0, 40))
def test_the_exact_spelling_parses_back(name, amount, shift):
    assert parse_quantity(name, format_quantity(name, amount << shift)) == amount << shift
