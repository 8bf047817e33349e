import time

import pytest

from gpu_autoscale.cli.input.times import format_local_time, parse_local_time, zone_named
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.text import format_time

BERLIN = zone_named("Europe/Berlin")


@pytest.fixture(params=["named", "the user's"])
def berlin(request, monkeypatch):
    with monkeypatch.context() as environment:
        environment.setenv("TZ", "Asia/Tokyo" if request.param == "named" else "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield BERLIN if request.param == "named" else None
    time.tzset()


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("2027-03-02 09:00", "2027-03-02T08:00:00Z"),
        (" 2027-07-02  9:00 ", "2027-07-02T07:00:00Z"),
        ("2027-03-02t09:00:07z", "2027-03-02T09:00:07Z"),
        ("2027-03-02T09:00:07.5-05:00", "2027-03-02T14:00:07Z"),
    ],
)
def test_times(berlin, text, utc):
    assert format_time(parse_local_time(text, berlin)) == utc


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("2027-03-28 02:30", "does not exist"),
        ("2027-10-31 02:30", "happens twice"),
        ("2027-03-02", "not a date and time"),
        ("2027-02-30 09:00", "not a date and time"),
        ("tomorrow", "not a date and time"),
    ],
)
def test_a_time_that_is_not_one_moment_is_refused(berlin, text, said):
    with pytest.raises(UserError, match=said):
        parse_local_time(text, berlin)


def test_a_time_is_printed_with_the_offset_of_its_own_day(berlin):
    assert format_local_time(parse_local_time("2027-07-02T07:00:00Z", None), berlin) == "Fri 2027-07-02 09:00 CEST"
