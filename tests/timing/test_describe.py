"""Descriptions say what a schedule really does. The expected wordings are model-composed."""

import pytest

from keyspace_cron.timing.schedule import describe


@pytest.mark.parametrize(
    ("cron", "words"),
    [
        ("* * * * *", "Every minute"),
        ("*/10 * * * * *", "Every 10 seconds"),
        ("@hourly", "Every hour"),
        ("0 */2 * * *", "Every 2 hours"),
        ("*/45 * * * *", "At 0 and 45 minutes past the hour"),
        ("0 */5 * * *", "At 00:00, 05:00, 10:00, 15:00 and 20:00, every day"),
        ("15 30 21 * * *", "At 21:30:15, every day"),
        ("0 9-9 * * *", "At 09:00, every day"),
        ("0 23-5/2 * * *", "At 01:00, 03:00, 05:00 and 23:00, every day"),
        ("*/15 9-17 * * 1-5", "Every 15 minutes, between 09:00 and 17:59, on Monday through Friday"),
        ("* 9,11 * * *", "Every minute, during 09:00 through 09:59 and 11:00 through 11:59"),
        ("0-5,30 9 * * *", "At 0 through 5 and 30 minutes past the hour, between 09:00 and 09:59"),
        ("* * * * * *", "Every second"),
        ("1 * * * *", "At 1 minute past the hour"),
        ("5-10 * * * *", "At 5 through 10 minutes past the hour"),
        ("5,6,20 * * * *", "At 5, 6 and 20 minutes past the hour"),
        ("30 */2 * * *", "At 30 minutes past the hour, every 2 hours"),
        ("30 * * * * *", "At 30 seconds past the minute"),
        ("30 */5 * * * *", "At 30 seconds past the minute, every 5 minutes"),
        ("*/10 */20 * * * *", "Every 10 seconds, at 0, 20 and 40 minutes past the hour"),
        ("*/5 */6 * * *", "Every 5 minutes, during the hours that start at 00:00, 06:00, 12:00 and 18:00"),
        ("0 9 * * 0", "At 09:00, on Sunday"),
        ("0 9 * * 7", "At 09:00, on Sunday"),
        ("0 9 * * FRI-MON", "At 09:00, on Monday and Friday through Sunday"),
        ("0 9 13 * 5", "At 09:00, on day 13 of the month and also on Friday"),
        ("0 9 1-7 * */7", "At 09:00, on days 1 through 7 of the month, but only if it is Sunday"),
        (
            "0 9 */15 * 1,2",
            "At 09:00, on days 1, 16 and 31 of the month, but only if it is Monday or Tuesday",
        ),
        ("0 9 */1 * MON", "At 09:00, on Monday"),
        ("0 9 1-31 * MON", "At 09:00, every day"),
        ("0 9 * * 0-7", "At 09:00, every day"),
        ("0 9 L 2 *", "At 09:00, on the last day of the month, in February"),
        ("0 9 L-3 * *", "At 09:00, on the day 3 before the last day of the month"),
        ("0 9 LW * *", "At 09:00, on the last weekday of the month"),
        ("0 9 15W * *", "At 09:00, on the weekday nearest day 15 of the month"),
        ("0 9 * * MON#1", "At 09:00, on the first Monday of the month"),
        ("0 0 9 ? * FRIL 2030-2040", "At 09:00, on the last Friday of the month, in 2030 through 2040"),
    ],
)
def test_cron(cron, words):
    assert describe({"cron": cron}) == f"{words} (UTC)"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"every": "1h"}, "Every hour"),
        ({"every": "1h30m"}, "Every 1 hour 30 minutes"),
        ({"manual": True}, "Only when triggered"),
        ({"at": "2027-03-01T08:00:00Z", "timezone": "Asia/Tokyo"}, "Once, at 2027-03-01 17:00 (Asia/Tokyo)"),
        ({"at": "9999-12-31T23:00:00Z", "timezone": "Asia/Tokyo"}, "Once, at the end of 9999 (Asia/Tokyo)"),
        ({"solar": {"event": "dusk", "latitude": -33.9, "longitude": 151.2}}, "At dusk at 33.9°S, 151.2°E"),
        (
            {"every": "5m", "max_runs": 1, "jitter": "30s"},
            "Every 5 minutes, at most 1 run, delayed by up to 30 seconds",
        ),
        (
            {"every": "1d", "end": "2028-01-01T00:00:30Z", "exclude": ["2027-12-24..2027-12-26"]},
            "Every day, until 2028-01-01 00:00:30, except 2027-12-24 to 2027-12-26 (UTC)",
        ),
    ],
)
def test_other_kinds_and_bounds(fields, words):
    assert describe(fields) == words
