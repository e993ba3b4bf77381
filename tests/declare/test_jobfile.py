from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyspace_cron.declare.export import end_line, group_line, header_line, host_line, job_line
from keyspace_cron.declare.jobfile import MAX_FILE_BYTES, read_job_file
from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.model.job import Job
from keyspace_cron.model.views import Definitions, Pause, Progress

NOW = datetime(2030, 1, 7, 9, tzinfo=UTC)
TOML = """\
[groups.backups]
webhook = "http://{host}/backup?key=abc"

[hosts.db1]

[jobs."db1.once"]
at = 2030-01-07 10:00:00
timezone = "Europe/Berlin"
group = "backups"
description = "one\\u2028line"
"""
GROUP = Group(name="backups", webhook="http://{host}/backup?key=abc")
HOST = Host(name="db1")
JOB = Job(id="db1.once", at=NOW, timezone="Europe/Berlin", group="backups", description="one\u2028line")
PAUSE = Pause(until=NOW, hold=True)
PROGRESS = Progress(NOW, NOW, 3, Pause(), "file", NOW)
MANUAL = '[jobs.a]\nmanual = true\nhandler = "h"\n'


def export(redacted=False):
    records = [group_line(GROUP, PAUSE, redacted), host_line(HOST), job_line(JOB, PROGRESS, redacted)]
    return header_line(redacted) + b"".join(records) + end_line(len(records))


def as_windows_saves(content):
    return b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n")


@pytest.mark.parametrize("saved", [bytes, as_windows_saves])
def test_toml_and_exports_are_read(write, saved):
    assert read_job_file(write("a.toml", saved(TOML.encode()))) == Definitions([GROUP], [HOST], [JOB])
    restored = read_job_file(write("a.jsonl", saved(export())))
    assert restored == Definitions(
        [GROUP], [HOST], [JOB], {GROUP.name: PAUSE}, {JOB.id: PROGRESS}, is_export=True
    )


def test_variables_are_filled_once_and_stay_text(write, monkeypatch):
    value = '"\n[jobs.b] ${OTHER}'
    monkeypatch.setenv("VALUE", value)
    path = write("a.toml", MANUAL + 'args = ["${VALUE}", "$${VALUE}", "$5"]  # ${UNSET}')
    assert [job.args for job in read_job_file(path).jobs] == [[value, "${VALUE}", "$5"]]


def test_variables_are_not_filled_in_an_export(write):
    job = JOB.replace(description="${HOME}")
    path = write("a.jsonl", header_line(False) + job_line(job, None, False) + end_line(1))
    assert read_job_file(path).jobs == [job]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (MANUAL + 'notify = "${UNSET_}"', "jobs.a.notify: the environment variable UNSET_ is not set"),
        (MANUAL + 'description = "${A:-b}"', "write a variable as ${NAME}"),
        (MANUAL + 'id = "b"', "jobs.a.id: differs"),
        (MANUAL + "retries = ", "not valid TOML"),
        (MANUAL + "retries =\xa01", "U+00A0"),
        (MANUAL + MANUAL, "line 4"),
        (MANUAL + "args = " + "[" * 5000, "32 levels"),
        (MANUAL.replace("jobs", "job"), 'did you mean "jobs"'),
        (MANUAL.replace("jobs.a", "jobs.a.b"), "quote it"),
        (MANUAL.replace("jobs.a", "[jobs]"), "[jobs.NAME]"),
        (MANUAL.replace("manual = true", 'delay = "1h"'), "jobs.a.delay"),
        (MANUAL.encode("utf-16"), "UTF-8"),
        ('{"id": "a"}', "no export header"),
        ('{"keyspace_cron_export": 2}', "upgrade"),
        (export()[:-30], "cut off"),
        (export().replace(host_line(HOST), b""), "has 2 records"),
        (export().replace(b'"runs":3', b'"runs":-1'), "line 4: progress.runs"),
        (export(redacted=True), "--with-secrets"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_mistake_names_the_file_and_the_cause(write, content, words):
    path = write("a.toml", content)
    with pytest.raises(InvalidInput) as caught:
        read_job_file(path)
    [problem] = caught.value.problems
    assert problem.place.startswith(str(path))
    assert words in str(problem)


def test_mistakes_are_reported_together_up_to_a_bound(write):
    path = write("a.toml", "".join(f"[jobs.j{n}]\nmanual = true\n" for n in range(500)))
    with pytest.raises(InvalidInput, match="stopped after 50") as caught:
        read_job_file(path)
    assert len(caught.value.problems) == 51


def test_a_file_over_the_limit_is_refused(write):
    path = write("a.toml", "")
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InvalidInput, match="256 MiB"):
        read_job_file(path)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(
    content=st.sampled_from([TOML.encode(), export()]),
    start=st.integers(0, 600),
    length=st.integers(0, 12),
    insert=st.binary(max_size=3) | st.text('[]{}".=,$\n1a', max_size=4).map(str.encode),
)
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, content, start, length, insert):
    path = tmp_path_factory.getbasetemp() / "damaged"
    start %= len(content)
    path.write_bytes(content[:start] + insert + content[start + length :])
    try:
        definitions = read_job_file(path)
    except InvalidInput as error:
        assert all(problem.place.startswith(str(path)) for problem in error.problems)
    else:
        assert all(Job.parse(job.to_dict()) == job for job in definitions.jobs)
