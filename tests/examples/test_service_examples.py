"""The examples that read from APIs, databases and Python: as they come, and through Airflow against servers."""

import csv
import io
import json
import os
import subprocess
from decimal import Decimal

import pytest
from support.airflow import private_environment
from support.api import Reply
from support.mail import MailCatcher
from support.postgres import execute

from loadstone.testing.project import BLOCKED, COMMAND

PICTURE = Reply(b"\x89PNG picture", headers={"Content-Type": "image/png"})


def table(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


@pytest.fixture
def mails(project):
    with MailCatcher() as catcher:
        project.connect("smtp_default", catcher.connection())
        yield catcher.mails


def through_airflow(project, name, *arguments, code=0):
    return json.loads(project.spawn("run", name, "--airflow", "--notify", "--json", *arguments, code=code).out)


def users(project):
    return project.rows("users", "user_id", "email", "plan", "active")


def test_users(project, mails):
    project.call("init", "--example", "users")
    first, second, third = sorted(path.stem for path in (project.root / "data/users").iterdir())
    project.call("backfill", "users", "--from", first, "--to", second)
    record = through_airflow(project, "users", "--date", third)
    assert [output["status"] for output in record["outputs"].values()] == ["skipped", "published"]
    loaded = users(project)
    assert loaded == [
        ("1", "user1@example.com", "team", "true"),
        ("2", "user2@example.com", "team", "true"),
        ("3", "user3@example.com", "free", "false"),
        ("4", "user4@example.org", "business", "true"),
        ("5", "user5@example.net", "business", "true"),
        ("6", "user6@example.com", "free", "true"),
    ]
    assert not mails

    project.write(f"data/users/{third}.csv", "user_id,email,plan,signed_up\n7,no address,free,2026-01-01\n")
    through_airflow(project, "users", "--date", third, code=BLOCKED)
    [mail] = mails
    assert mail.to == ["data-team@example.com"]
    assert "email" in mail.text
    assert users(project) == loaded

    project.write(f"data/users/{third}.csv", "user_id,email,plan,signed_up\n7,User7@Example.com,free,2026-01-01\n")
    project.run("--date", third, name="users")
    assert users(project) == [("7", "user7@example.com", "free", "true")]


@pytest.mark.parametrize(
    ("name", "rows", "expected"),
    [
        ("users", ("users", "count(*)"), [("3",)]),
        ("rocket_launches", ("launches", "count(*)", "count(image)"), [("4", "3")]),
        (
            "kpi_report",
            ("daily_kpis", "orders", "revenue", "products_running_out", "rain_mm"),
            [("5", "272.90", "1", "7.20")],
        ),
    ],
)
def test_an_example_runs_as_it_comes(project, name, rows, expected):
    project.call("init")
    project.call("init", "--example", name)
    project.call("lint")
    printed = project.call("run", name, "--notify")
    assert ("was not sent" in printed) == (name != "users")
    assert project.rows(*rows) == expected


def test_events_as_they_come(project):
    project.call("init", "--example", "events_to_s3")
    project.run("--date", "2026-03-01", name="events_to_s3")
    assert len(table((project.root / "output/events_transformed_2026-03-01.csv").read_bytes())) == 50


def test_events_to_s3(project, s3_bucket):
    project.call("init", "--example", "events_to_s3")
    project.connect("aws_default", s3_bucket.connection)
    os.environ["EVENTS_BUCKET"] = s3_bucket.url
    through_airflow(project, "events_to_s3", "--date", "2026-03-01")
    assert s3_bucket.keys() == ["events_transformed_2026-03-01.csv"]
    events = table(s3_bucket.read("events_transformed_2026-03-01.csv"))
    intensities = [Decimal(event["intensity"]) for event in events]
    assert len(events) == 50
    assert intensities == sorted(intensities, reverse=True) != sorted(intensities)
    assert {event["occurred_at"][:10] for event in events} == {"2026-03-01"}


def test_kpi_report(project, api, mails, postgres_url):
    project.call("init", "--example", "kpi_report")
    execute(postgres_url, "create table inventory as values ('tea', 4), ('jam', 9)")
    execute(
        postgres_url, "alter table inventory rename column1 to product; alter table inventory rename column2 to on_hand"
    )
    api.on("/sales", {"orders": [{"order_id": "1", "product": "tea", "quantity": 2, "amount": 0.1}], "next": "/more"})
    api.on("/more", {"orders": [{"order_id": "2", "product": "cake", "quantity": 1, "amount": 0.2}]})
    api.on("/weather", {"daily": {"time": ["2026-03-01"], "temperature_2m_max": [-1.5], "precipitation_sum": [0]}})
    os.environ.update(
        SALES_URL=f"{api.url}/sales", WEATHER_URL=f"{api.url}/weather", AIRFLOW_CONN_INVENTORY=postgres_url
    )
    through_airflow(project, "kpi_report", "--date", "2026-03-01")
    asked = {each.path: each.params for each in api.asked}
    assert asked["/sales"]["date"] == asked["/weather"]["start_date"] == asked["/weather"]["end_date"] == "2026-03-01"
    assert project.rows("product_kpis", "product", "units", "days_of_stock") == [
        ("cake", "1", None),
        ("jam", "0", None),
        ("tea", "2", "2.0"),
    ]
    [mail] = mails
    [kpis] = next(table(content) for name, content in mail.attachments.items() if "daily_kpis" in name)
    assert list(kpis.values()) == ["2026-03-01", "2", "0.30", "1", "-1.5", "0.00"]


def serve_launches(api, *images):
    launches = [
        {
            "id": str(n),
            "name": f"Flight {n}",
            "net": "2030-01-01T10:00:00Z",
            "status": {"name": "Go"},
            "pad": {"location": {"name": "Range"}},
            "image": image,
        }
        for n, image in enumerate(images)
    ]
    api.on("/upcoming", {"count": len(images), "next": f"{api.url}/rest", "results": launches[:1]})
    api.on("/rest", {"count": len(images), "next": None, "results": launches[1:]})
    os.environ["LAUNCHES_URL"] = f"{api.url}/upcoming"


def test_rocket_launches(project, api, mails):
    project.call("init", "--example", "rocket_launches")
    good = ["/a/rocket.png", "/b/rocket.png", "/..%2F..%2Fhook.py"]
    for path in good:
        api.on(path, PICTURE)
    api.on("/huge.png", Reply(bytes(21 << 20)))
    api.on("/login.png", Reply("<html>", headers={"Content-Type": "text/html"}))
    paths = [*good, good[0], "/dead.png", "/huge.png", "/login.png"]
    serve_launches(api, *(api.url + path for path in paths), (project.root / "README.md").as_uri(), None)
    record = through_airflow(project, "rocket_launches")
    assert project.rows("launches", "count(*)") == [("9",)]
    pictures = list((project.root / "pictures").iterdir())
    assert sorted(path.suffix for path in pictures) == [".img", ".png", ".png"]
    assert {path.read_bytes() for path in pictures} == {PICTURE.body}
    assert sorted(
        each["message"].rpartition(": ")[2] for each in record["warnings"] if "picture" in each["message"]
    ) == [
        "it is larger than 20 MB.",
        "it is no picture.",
        "only http and https are followed.",
        "the server answered 404.",
    ]
    [mail] = mails
    assert "Flight 8" in mail.html
    project.run(name="rocket_launches")
    assert [each.path for each in api.asked].count(good[0]) == 1


def test_the_hand_written_dag(project, mails):
    project.call("init", "--example", "rocket_launches")
    command = [COMMAND, "airflow", "dags", "test", "launches_by_hand"]
    done = subprocess.run(
        command, cwd=project.root, env=private_environment(), capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "There are now 2 pictures." in done.stdout + done.stderr
    assert project.rows("launches", "count(*)") == [("4",)]
    assert [mail.to for mail in mails] == [["launch-fans@example.com"]]
