import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.quantities import format_amount, format_duration, parse_amount, parse_duration, parse_size
from gpu_autoscale.model.text import count, printable, span

seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("cpu", "500m", 500),
        ("cpu", "0.0001", 1),
        ("cpu", 2, 2000),
        ("cpu", 0.1, 100),
        ("memory", "1.5Gi", 1_610_612_736),
        ("memory", "1e3", 1000),
        ("memory", "1E", 10**18),
        ("memory", "100m", 1),
    ],
)
def test_quantities(resource, text, amount):
    assert parse_amount(resource, text) == amount


@pytest.mark.parametrize("text", ["", "Gi", "1GB", "1,5", "1e999999", "\u0661", "nan", "9" * 5000])
def test_a_bad_quantity_is_named(text):
    with pytest.raises(UserError, match="is not a quantity"):
        parse_amount("memory", text)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("1.5d", 129_600), ("500ms", 0.5), ("0", 0)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "10", "-1s", "1 h", "1y", "m", "1s" * 5000])
def test_a_bad_duration_is_named(text):
    with pytest.raises(UserError, match="is not a duration"):
        parse_duration(text)


@seeded
@given(st.sampled_from(["cpu", "memory", "nvidia.com/gpu"]), st.integers(0, 10**9))
def test_what_is_written_reads_back(resource, number):
    assert parse_amount(resource, format_amount(resource, number)) == number
    assert parse_duration(format_duration(number)) == number


def test_wording():
    assert [span(each) for each in (-1, 89, 240, 3599, 7500, 273_600)] == [
        "0 s",
        "89 s",
        "4 min",
        "1 h",
        "2 h 5 min",
        "3 d 4 h",
    ]
    assert [count(each, "GPU") for each in (1, 1.5, 1_234_567)] == ["1 GPU", "1.5 GPUs", "1,234,567 GPUs"]
    assert printable("a\x1b[2J\x9b\u202e\tb\n") == "a\ufffd[2J\ufffd\ufffd b\n"


@pytest.mark.parametrize("text", ["80GB", "80 GiB", "80gb", "80Gi", " 80 gi "])
def test_a_size_as_people_type_it(text):
    assert parse_size(text) == 80 * 2**30
