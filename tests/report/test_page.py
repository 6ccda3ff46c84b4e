"""The page, in a browser."""

import os
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect
from support.runs import enter_in_the_ledger, keep, latest_windows, made_up

from loadstone.connections import Connections
from loadstone.report.page import render_report
from loadstone.spec.project import Project
from loadstone.testing.project import BLOCKED, INVALID

HOSTILE = "<img src=x onerror=alert(1)></td><script>alert(2)</script>"
expect.set_options(timeout=60_000)


def history(project, name, count, schedule="@daily", **fields):
    project.pipeline(
        f"schedule: '{schedule}'\nsources: {{sales: {{file: '{{start}}.csv'}}}}\n"
        f"outputs: {{orders: {{sql: from sales, mode: append, table: {name}}}}}",
        name,
    )
    job = Project.find(project.root).job(name)
    windows = latest_windows(job, count, datetime.now(UTC))
    return enter_in_the_ledger(job, keep(job, *(made_up(job, window, **fields) for window in windows)))


def rendered(project, **options):
    return render_report(Project.find(project.root), Connections(), **options)


@pytest.fixture
def visit(browser):
    """Opens a file, and sees that it asks for nothing else and has no error."""
    troubles = []
    with browser.new_context(viewport={"width": 1200, "height": 700}) as context:
        page = context.new_page()
        page.on("request", lambda request: request.url.startswith("file:") or troubles.append(request.url))
        for event in ("pageerror", "console"):
            page.on(event, lambda trouble: troubles.append(trouble))

        def open_file(path, anchor=""):
            page.goto(path.as_uri() + anchor)
            return page

        yield open_file
    assert troubles == []


def test_a_real_run_shows_its_checks_and_rejects_as_text(project, visit):
    project.pipeline(f"""
        description: "{HOSTILE}"
        sources:
          sales: {{file: sales.csv, columns: {{id: text, amount: decimal}}, max_rejected: 1}}
        outputs:
          orders:
            sql: from sales
            checks: {{positive: from orders where amount < 0, has_rows: {{min_rows: 1}}}}
    """)
    project.write("sales.csv", f"id,amount\na,1\nb,{HOSTILE}\n")
    good = project.run()
    project.write("sales.csv", f"id,amount\n{HOSTILE},-1\n")
    bad = project.run(code=BLOCKED)
    project.call("report", says=[".loadstone/report.html"])

    page = visit(project.root / ".loadstone/report.html", f"#run-{good['id']}")
    expect(page.locator("h1")).to_have_text("p needs attention")
    expect(page.locator(f"#run-{good['id']} mark")).to_be_visible()
    assert page.locator("mark").inner_text() == HOSTILE
    assert page.locator(f"#run-{good['id']} .checks .badge").all_inner_texts() == ["positive passed", "has_rows passed"]
    page.get_by_role("link", name="The run for").first.click()
    expect(page.locator(f"#run-{bad['id']} td", has_text=HOSTILE)).to_be_visible()
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)


def test_the_worst_come_first_and_can_be_found(project, visit):
    history(project, "alpha", 3)
    history(project, "beta", 3, rejected=2)
    history(project, "damaged", 1)
    next(project.root.glob(".loadstone/store/damaged/runs/*/record.json")).write_text('{"format": 99}')
    [run_of_broken] = history(project, "zeta", 1)
    project.pipeline("outputs: {t: {sqll: select 1}}", "zeta")
    project.pipeline("outputs: {t: {sql: select 1}}", "unused")
    project.call("report", "--output", "out/page.html")

    page = visit(project.root / "out/page.html", "#pipeline-zeta")
    expect(page.locator("h1")).to_have_text("3 of 5 pipelines need attention")
    assert page.locator("h2").all_inner_texts() == ["damaged", "zeta", "beta", "unused", "alpha"]
    assert page.locator(".overview .badge").all_inner_texts() == ["broken", "broken", "rejects", "never run", "fresh"]
    expect(page.get_by_text("pipelines/zeta.yaml:1")).to_be_visible()
    expect(page.locator(f"#pipeline-zeta #run-{run_of_broken.id}")).to_be_visible()
    page.get_by_role("button", name="rejects: 1").click()
    expect(page.locator("h2:visible")).to_have_text(["beta"])
    page.get_by_role("button", name="rejects: 1").click()
    page.get_by_role("searchbox").fill("ETA")
    expect(page.locator("h2:visible")).to_have_text(["zeta", "beta"])


def test_a_day_leads_to_its_run_in_dark_and_in_a_narrow_window(project, visit):
    oldest, *_ = history(project, "p", 20, rejected=3, value="x" * 500)
    page = visit(project.write("page.html", rendered(project)))
    page.set_viewport_size({"width": 360, "height": 700})
    page.locator(f".calendar a[title^='{oldest.window}']").click()
    expect(page.locator(f"#run-{oldest.id} > summary")).to_be_in_viewport()
    expect(page.locator(f"#run-{oldest.id} .rejects")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 27)")
    page.evaluate("location.hash = '#run-gone'")
    expect(page.get_by_text("That run is not on this page")).to_be_visible()


def test_in_airflows_frame_it_takes_the_theme_and_its_links_leave_the_frame(project, browser):
    history(project, "p", 1, airflow_run_id="manual__2026-03-01T00:00:00+00:00")
    frame = "<iframe src='/loadstone/' sandbox='allow-scripts allow-same-origin allow-forms' width=900 height=900>"
    pages = {"": f"<html style='color-scheme:dark'>{frame}", "loadstone/": rendered(project, airflow_url="/")}
    origin = "http://127.0.0.1/"
    with browser.new_context() as context:
        context.route(
            "**", lambda it: it.fulfill(content_type="text/html", body=pages.get(it.request.url[len(origin) :], ""))
        )
        page = context.new_page()
        page.emulate_media(color_scheme="null")
        page.goto(origin)
        report = page.frame_locator("iframe")
        expect(report.locator("body")).to_have_css("background-color", "rgb(15, 19, 27)")
        report.locator(".run > summary").click()
        report.get_by_role("link", name="Tasks and logs in Airflow").click()
        expect(page).to_have_url(f"{origin}dags/p/runs/manual__2026-03-01T00%3A00%3A00%2B00%3A00")


def test_only_the_named_pipelines_are_shown(project):
    history(project, "open", 1)
    history(project, "private", 1)
    page = rendered(project, only=["open", "a_handwritten_dag"], airflow_url="javascript:alert(1)")
    assert 'id="pipeline-open"' in page
    for text in ("private", "a_handwritten_dag", "javascript:"):
        assert text not in page
    assert "no pipelines" in rendered(project, only=[])
    project.call("report", "opn", code=INVALID, says=["Did you mean `open`?"])


def test_a_long_history_makes_a_small_page_that_still_has_the_chosen_run(project, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: None)
    oldest, *_, newest = history(project, "p", 1500, "@hourly")
    page = rendered(project)
    assert len(page) < 250_000
    assert (f'id="run-{newest.id}"' in page, f'id="run-{oldest.id}"' in page) == (True, False)
    assert f'id="run-{oldest.id}" data-chosen' in rendered(project, run=oldest.id)


def test_a_store_in_a_bucket_gives_the_same_runs(project, s3_bucket):
    project.connect("aws_default", s3_bucket.connection)
    project.write("loadstone.yaml", f"store: {s3_bucket.url}/store")
    records = history(project, "p", 15)
    page = rendered(project)
    places = [page.index(f'id="run-{record.id}"') for record in records]
    assert places == sorted(places, reverse=True)
