import pytest

from gpu_autoscale.model.errors import UserError
from gpu_autoscale.simulator.history.jobs import Job, parse_history, read_history, write_history

HEADER = "name,submit_seconds,run_seconds,gpus,cpu_milli,memory_mib\n"
CLEAN = HEADER + "café,0,1200.5,1,16000,32768\nb,4500,60,8,500,2048\n"
JOBS = [
    Job(name="café", submit=0, run=1200.5, gpus=1, cpu_milli=16_000, memory_mib=32_768),
    Job(name="b", submit=4500, run=60, gpus=8, cpu_milli=500, memory_mib=2048),
]
SEMICOLONS = HEADER.replace(",", ";")
MARCH_14 = 1_741_979_730  # 2025-03-14 19:15:30 UTC

SAVED_AS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "decimal commas": SEMICOLONS + "café;0;1200,5;1;16000;32768\nb;4500;60;8;500;2048",
    "thousands points": SEMICOLONS + "café;0;1.200,5;1;16.000;32.768\nb;4.500;60;8;500;2.048",
    "thousands commas": HEADER + 'café,0,"1,200.5",1,"16,000","32,768"\nb,"4,500",60,8,500,"2,048"',
    "thousands spaces": SEMICOLONS + "café;0;1\u00a0200,5;1;16\u202f000;32 768\nb;4'500;60;8;500;2048",
    "title and blank rows": "sep=,\nJobs, March\n\n" + CLEAN.replace("\nb", "\n,,,,,\n  \nb") + "\n\n",
    "words and capitals": CLEAN.replace(HEADER, '"Name", Submit Seconds ,RUN_SECONDS,GPUs,CPU (milli),Memory MiB\n'),
    "any order": "gpus,team,memory_mib,cpu_milli,run_seconds,submit_seconds,name\n"
    "8,x,2048,500,60,4500,b\n1,y,32768,16000,1200.5,0,café",
    "total row": CLEAN + "Total,4500,1260.5,9,16500,34816",
    "other spellings": HEADER + "café,0,1.2005E+03,0.25,16000.0,32768,\nb,4500,0:01:00,8,500,2048,",
}


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_from_a_spreadsheet_reads_like_a_clean_one(saved):
    assert parse_history(saved.encode() if isinstance(saved, str) else saved) == JOBS


def test_whole_mebibytes_show_that_a_point_groups_thousands():
    [job] = parse_history(f"{SEMICOLONS}a;1.000;1.200;1;4.000;2.048".encode())
    assert (job.submit, job.run, job.cpu_milli) == (1000, 1200, 4000)


@pytest.mark.parametrize(
    "written",
    [
        "2025-03-14T19:15:30Z",
        "2025-03-14 19:15:30",
        "2025-03-14T20:15:30.000+01:00",
        "2025-03-14 13:45:30 -0530",
        "2025/03/14 19:15:30 UTC",
        "14.03.2025 19:15:30",
        "14/03/25 19:15:30",
        "3/14/2025 7:15:30 PM",
        "14 Mar 2025 19:15:30",
        str(MARCH_14),
    ],
)
def test_times_may_be_timestamps(written):
    assert parse_history(f"{HEADER}a,{written},60,1,,".encode())[0].submit == MARCH_14


@pytest.mark.parametrize(("other", "days_before"), [("14/03/2025", 39), ("03/14/2025", 12)])
def test_one_clear_date_settles_the_order_of_the_others(other, days_before):
    first, second = parse_history(f"{HEADER}a,03/02/2025,60,1,,\nb,{other},60,1,,".encode())
    assert second.submit - first.submit == days_before * 86_400


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a,03/02/2025 10:00,60,1,1,1", "line 2: submit_seconds '03/02/2025 10:00' could have the day or"),
        (HEADER + "a,14/03/2025,60,1,1,1\nb,03/14/2025,60,1,1,1", "line 3: submit_seconds '03/14/2025' is not a time"),
        (HEADER + "a,2025-03-14,60,1,1,1\nb,500,60,1,1,1", "line 3: submit_seconds '500' is not a time"),
        (HEADER + "a,2025-03-14 25:00,60,1,1,1", "line 2: submit_seconds"),
        (HEADER + "a,45730.8024305556,60,1,1,1", "line 2: submit_seconds '45730.8024305556' looks like a spreadsheet"),
        (HEADER + "a,1741979730000,60,1,1,1", "line 2: submit_seconds '1741979730000' is out of range"),
        (SEMICOLONS + "a;0;1.200;1;1;1", "line 2: run_seconds '1.200' could be a decimal or thousands"),
        (SEMICOLONS + "a;0;1.5;1;1;1\nb;0;1,5;1;1;1", "line 3: run_seconds '1,5' is not a number with '.'"),
        (HEADER + "a,0,12,5,1,1,1", "line 2 has 7 cells, and the header has 6"),
        ("A title\n\n" + CLEAN + "\nc,0,-5,1,1,1", "line 7: run_seconds '-5' is not a number of 0 or more"),
        (CLEAN + "c,0,NaN,1,1,1", "line 4: run_seconds 'NaN'"),
        (CLEAN + "c,0,1e99,1,1,1", "line 4: run_seconds '1e99' is out of range"),
        (CLEAN + "c,0,5", "line 4: gpus is empty"),
        (CLEAN + f"c,{MARCH_14},5,1,1,1", "span more than 10 years"),
        (CLEAN + '"c,0,5,1,1,1\n' + "d" * 200_000, "unclosed quote"),
        ("name,submit_seconds,gpus\na,0,1", "no column run_seconds"),
        ('"' + CLEAN, "no column submit_seconds, run_seconds, gpus"),
        ("gpus," + CLEAN, "names the column gpus twice"),
        (HEADER, "a header and no jobs"),
        ("", "it is empty"),
        ("PK\x03\x04", "a workbook"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_cannot_be_read_for_sure_gets_a_message_with_its_line(text, message):
    with pytest.raises(UserError) as raised:
        parse_history(text.encode())
    assert message in str(raised.value)


def test_a_job_that_is_called_total_is_kept():
    assert [job.name for job in parse_history(f"{CLEAN}total,9000,5,1,1,1".encode())] == ["café", "b", "total"]


@pytest.mark.parametrize(("limit", "value"), [("table.MAX_BYTES", 100), ("jobs.MAX_JOBS", 1)])
def test_a_file_past_a_limit_is_refused(monkeypatch, tmp_path, limit, value):
    monkeypatch.setattr(f"gpu_autoscale.simulator.history.{limit}", value)
    (tmp_path / "jobs.csv").write_text(CLEAN, "utf-8")
    with pytest.raises(UserError, match=r"jobs\.csv: it .* Replay a shorter period"):
        read_history(tmp_path / "jobs.csv")


def test_written_names_stay_text_in_a_spreadsheet_and_read_back():
    names = ["=1+1", "'=quoted", "@x", 'a,"b"', "plain"]
    jobs = [Job(name=name, submit=MARCH_14 + index, run=10.25, gpus=1) for index, name in enumerate(names)]
    text = write_history(jobs)
    assert not any(line.startswith(("=", "@")) for line in text.splitlines())
    assert parse_history(text.encode()) == jobs
