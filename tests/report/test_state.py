"""What the report concludes from a pipeline's runs."""

from datetime import UTC, date, datetime, timedelta

import pytest
from support.runs import latest_windows, made_up

from loadstone.report.calendar import Grid
from loadstone.report.chart import Chart
from loadstone.report.history import History
from loadstone.report.state import State
from loadstone.spec.project import Project
from loadstone.windows import joined
from loadstone.workspace.retention import Coverage

NOW = datetime(2026, 3, 30, 12, 40, tzinfo=UTC)
LETTERS = {"p": "published", "u": "unchanged", "b": "blocked", "f": "failed", "r": "running", "w": "published"}
SIGNS = {"none": " ", "empty": "o", "good": "p", "running": "r", "warn": "w", "missing": ".", "bad": "x"}


def job_of(project, schedule="@daily", file="{start}.csv", mode="append", timezone="UTC"):
    project.pipeline(f"""
        schedule: {schedule!r}
        timezone: {timezone}
        sources: {{sales: {{file: "{file}"}}}}
        outputs: {{orders: {{sql: from sales, mode: {mode}}}}}
    """)
    return Project.find(project.root).job("p")


def runs(job, story):
    """A letter for each window up to the latest closed one. `.` has no run, and `w` has rejects."""
    told = zip(latest_windows(job, len(story), NOW), story, strict=True)
    return [made_up(job, window, LETTERS[it], rejected=int(it == "w")) for window, it in told if it != "."]


def judged(job, records, rows=14):
    records = sorted(records, key=lambda record: record.id, reverse=True)
    history = History(job, records, joined(it.window for it in records if it.status.good), NOW, Coverage(stretches=[]))
    state = State.of(history)
    grid = Grid.of(history, state.days, rows)
    drawn = {row.label: "".join(SIGNS[cell.mark] for cell in row.cells) for row in grid.rows}
    return state, drawn


@pytest.mark.parametrize(
    ("story", "words"),
    [
        ("ppp", []),
        ("wpu", []),
        ("ppw", ["rejects"]),
        ("ppb", ["blocked"]),
        ("pp.", ["overdue"]),
        ("ppr", ["overdue"]),
        ("p.p", ["gaps"]),
        ("pfp", ["failed", "gaps"]),
        ("bpp", ["blocked"]),
        ("fpp", ["failed"]),
        ("f.p", ["failed"]),
        ("pwu", ["rejects"]),
        ("w.f", ["failed", "gaps", "rejects"]),
        ("p..", ["overdue", "gaps"]),
    ],
)
def test_the_state(project, story, words):
    job = job_of(project)
    state, _ = judged(job, runs(job, story))
    assert (state.word, [finding.word for finding in state.findings]) == ([*words, "fresh"][0], words)


def test_an_early_day_that_gave_no_rows_passes_for_mistyped(project):
    job = job_of(project)
    early = made_up(job, latest_windows(job, 3, NOW)[0], "failed", read=0)
    assert judged(job, [early, *runs(job, "p")])[0].word == "fresh"


def test_a_good_backfill_does_not_hide_that_the_newest_window_failed(project):
    job = job_of(project)
    backfill = made_up(job, latest_windows(job, 3, NOW)[0], late=timedelta(days=2, hours=1))
    assert judged(job, [*runs(job, "pf"), backfill])[0].word == "failed"


def test_a_rerun_fixes_a_failure_but_one_with_nothing_new_leaves_the_rejects(project):
    job = job_of(project)
    window, later = job.calendar.latest_closed(NOW), timedelta(hours=1)
    assert judged(job, [*runs(job, "pf"), made_up(job, window, late=later)])[0].word == "fresh"
    assert judged(job, [*runs(job, "pw"), made_up(job, window, "unchanged", late=later)])[0].word == "rejects"


def test_a_snapshot_has_no_gaps(project):
    job = job_of(project, file="sales.csv", mode="replace")
    state, drawn = judged(job, runs(job, "p..p"))
    assert (state.word, drawn["Mar 2026"][-4:]) == ("fresh", "p  p")


def test_gaps_are_named_with_the_command_that_fills_them(project):
    job = job_of(project)
    [finding] = judged(job, runs(job, "p..p.p"))[0].findings
    assert finding.problem.message == "3 windows are missing: 2026-03-25 to 2026-03-26, 2026-03-28."
    assert "backfill p --from 2026-03-25 --to 2026-03-28 --missing" in finding.problem.hint


@pytest.mark.parametrize(
    ("schedule", "story", "drawn"),
    [
        ("@daily", "pw" + "p" * 25 + ".bpp", {"Feb 2026": " " * 26 + "pw", "Mar 2026": "p" * 25 + ".xpp"}),
        ("@weekly", "p.w", {"Mar 2026": " " * 7 + "p" * 7 + "." * 7 + "w" * 7}),
        ("@monthly", "pp.w", {"2025": " " * 10 + "pp", "2026": ".w"}),
        ("0 6 15 * *", "pp.w", {"2025": " " * 10 + "pp", "2026": ".w"}),
        ("@hourly", "pp" + "p" * 8 + "..bp", {"Sun 29 Mar": " " * 22 + "pp", "Mon 30 Mar": "p" * 8 + "..xp"}),
        ("30 */4 * * *", "p.w", {"Mon 30 Mar": "pppp....wwww"}),
        ("*/20 * * * *", "ppp" + "pp." + ".pp" + "pwp" + "pp", {"Mon 30 Mar": " " * 8 + "p..wp"}),
    ],
)
def test_the_calendar_of_each_kind_of_schedule(project, schedule, story, drawn):
    job = job_of(project, schedule)
    assert judged(job, runs(job, story))[1] == drawn


def test_the_calendar_follows_the_local_clock_when_it_changes(project):
    job = job_of(project, "@hourly", timezone="Europe/London")
    drawn = judged(job, runs(job, "p" * 33 + ".pp" + "p"), rows=2)[1]
    assert drawn == {"Sun 29 Mar": "p" * 24, "Mon 30 Mar": "p" * 9 + ".ppp"}


def test_a_year_of_missed_minutes_is_not_counted_out(project):
    job = job_of(project, "* * * * *")
    state, drawn = judged(job, [made_up(job, job.calendar.holding(date(2025, 1, 1)))])
    assert state.findings[1].problem.message.startswith("Over 1,000 windows are missing: 2025-01-01 00:01 to 2026-03")
    assert len(drawn) == 14


def test_the_chart_leaves_holes_and_shows_a_single_reject(project):
    job = job_of(project)
    first, _, _, last = latest_windows(job, 4, NOW)
    records = [made_up(job, first, "blocked", read=500_000), made_up(job, last, read=990_000, rejected=1)]
    chart = Chart.of(judged(job, records)[0].days, 90)
    assert chart.top == 1_000_000
    assert [bar and chart.heights(bar) for bar in chart.bars] == ["--r:50", None, None, "--r:99;--p:99;--x:100"]
