"""`loadstone doctor` says what is wrong, and changes nothing."""

import json
import os
import socket
import sqlite3
import sys
from contextlib import closing

import pytest
from support.mail import Certificate, MailCatcher, Webhook
from support.postgres import execute
from support.programs import free_port

from loadstone.diagnostics import doctor
from loadstone.testing.project import FAILED, OK

ONE_TABLE = "outputs: {t: {sql: select 1 as n}}"


def examined(project, *arguments, code=OK):
    """Each subject's outcome and what was said of it."""
    checks = json.loads(project.call("doctor", "--json", *arguments, code=code).out)["checks"]
    assert len({check["subject"] for check in checks}) == len(checks)
    return {check["subject"]: f"{check['outcome']} {check['pipelines']} {check['problems']}" for check in checks}


def outcomes(found, outcome):
    return {subject for subject, said in found.items() if said.startswith(outcome)}


def test_a_healthy_project_is_left_as_it_was(project):
    with closing(sqlite3.connect(project.root / "shop.db")) as database:
        database.execute("create table customers (id integer)")
    project.write("data/a.csv", "id\n1\n")
    project.write("pipelines/hooks.py", "def done():\n    raise SystemError('it must not be called')")
    project.pipeline("""
        schedule: "@daily"
        sources:
          files: {file: data/*.csv}
          shop: {query: select id from customers, connection: shop}
        outputs:
          t: {sql: select * from files}
          export: {sql: select * from shop, file: "out/deep/{date}/export.csv"}
        then: [{python: "hooks.py:done"}]
        notify: {failure: [{email: ann@example.com, webhook: hook}]}
    """)
    with MailCatcher() as catcher, Webhook() as webhook:
        project.connect("shop", {"conn_type": "sqlite", "host": "shop.db"})
        project.connect("smtp_default", catcher.connection())
        project.connect("hook", f"{webhook.url}/in")
        before = set(project.root.rglob("*"))
        project.call("doctor", says=["10 checks: all is well."])
    assert (catcher.mails, webhook.posts, set(project.root.rglob("*"))) == ([], [], before)


def test_every_fault_is_told_at_once_and_only_once(project):
    closed = f"127.0.0.1:{free_port()}"
    project.connect("down", f"postgres://me:the-password@{closed}/db")
    project.connect("hook", f"http://{closed}/the-secret-part-of-the-url")
    project.write("pipelines/code.py", "import no_such_library\ndef rows(run): ...")
    project.pipeline("outputs: {t: {sql: select 1, tabel: x}}", "broken")
    project.pipeline("to: down\noutputs: {u: {sql: select 1}}", "other")
    project.pipeline(f"""
        to: down
        sources:
          absent: {{file: absent.csv}}
          api: {{http: "http://{closed}/rows"}}
          db: {{query: select 1, connection: undefined}}
          code: {{python: "code.py:rows"}}
          unset: {{file: "${{INBOX}}/${{FOLDER}}/${{NAME:-a}}.csv"}}
        outputs:
          t: {{sql: select 1}}
          export: {{sql: select 1, file: pipelines/p.yaml/export.csv}}
        notify: {{failure: [{{email: "${{TEAM}}", webhook: hook, slack: hook}}]}}
    """)
    os.environ["TEAM"] = "ann at example.com"
    found = examined(project, code=FAILED)
    expected = {
        "pipeline broken": "Did you mean `table`?",
        "setting INBOX": "Put INBOX=... in .env",
        "setting FOLDER": "['p']",
        "destination down": "['other', 'p']",
        "source p.absent": "There is no file absent.csv",
        "source p.api": closed,
        "source p.db": "AIRFLOW_CONN_UNDEFINED",
        "source p.code": "no_such_library",
        "output p.export": "cannot be written to",
        "smtp smtp_default": "AIRFLOW_CONN_SMTP_DEFAULT",
        "email ${TEAM}": "no e-mail address",
        "slack hook": "hooks.slack.com/services",
        "webhook hook": f"{closed} cannot be reached",
    }
    assert (outcomes(found, "fault"), outcomes(found, "ok")) == (set(expected), {"store"})
    for subject, text in expected.items():
        assert text in found[subject]
    printed = project.call("doctor", code=FAILED, says=["13 faults", "destination down  in other, p"])
    assert "the-password" not in printed
    assert "the-secret-part" not in printed
    assert set(examined(project, "other", code=FAILED)) == {"store", "destination down"}


def test_a_file_that_is_yet_to_come_and_a_schedule_with_no_alert_are_warnings(project):
    project.pipeline(
        "schedule: '@daily'\nsources: {s: {file: '{date}.csv'}}\noutputs: {t: {sql: from s, mode: append}}"
    )
    assert outcomes(examined(project), "warning") == {"source p.s", "alerts"}


def test_a_user_who_may_not_create_tables_is_a_fault(project, postgres_url):
    project.pipeline(ONE_TABLE)
    reader = f"reader_{postgres_url[-8:]}"
    execute(postgres_url, f"create role {reader} login; revoke create on schema public from public")
    project.connect("warehouse", postgres_url.replace("postgres@", f"{reader}@"))
    assert "permission denied" in examined(project, code=FAILED)["destination warehouse"]
    execute(postgres_url, f"grant create on schema public to {reader}")
    assert outcomes(examined(project), "ok") == {"store", "destination warehouse", "tables of p"}
    assert execute(postgres_url, "select tablename from pg_tables where schemaname = 'public'") == []


def test_a_table_with_another_owner_is_a_fault(postgres_project, postgres_url):
    postgres_project.pipeline(ONE_TABLE)
    execute(postgres_url, "create table t as select 1 as n")
    assert "--adopt" in examined(postgres_project, code=FAILED)["tables of p"]


@pytest.mark.filterwarnings("ignore:Session.login_data")
def test_smtp_is_logged_in_to(project, tmp_path):
    project.pipeline(f"{ONE_TABLE}\nnotify: {{failure: [{{email: ann@example.com}}]}}")
    certificate = Certificate(tmp_path)
    os.environ["SSL_CERT_FILE"] = str(certificate.path)
    with MailCatcher(certificate, account=("robot", "right-password")) as catcher:
        project.connect("smtp_default", catcher.connection())
        assert "logged in" in examined(project)["smtp smtp_default"]
        project.connect("smtp_default", catcher.connection() | {"password": "wrong-password"})
        assert "refused the login" in examined(project, code=FAILED)["smtp smtp_default"]


def test_a_store_in_a_bucket(project, s3_bucket):
    project.pipeline(ONE_TABLE)
    project.connect("aws_default", s3_bucket.connection)
    project.write("loadstone.yaml", f"store: {s3_bucket.url}/store")
    assert (examined(project)["store"][:2], s3_bucket.keys()) == ("ok", [])
    project.write("loadstone.yaml", f"store: {s3_bucket.url}-misspelt")
    assert "-misspelt" in examined(project, code=FAILED)["store"]


def test_a_server_that_stays_silent_is_given_up_on(project, monkeypatch):
    monkeypatch.setattr(doctor, "PATIENCE_SECONDS", 1)
    project.pipeline("outputs: {t: {sql: select 1, publish: false}}\nnotify: {failure: [{email: ann@example.com}]}")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        project.connect("smtp_default", f"smtp://127.0.0.1:{silent.getsockname()[1]}?from_email=a@example.com")
        assert "no answer in 1 seconds" in examined(project, code=FAILED)["smtp smtp_default"]


def test_a_missing_extra_is_named(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "paramiko", None)
    project.connect("partner", f"sftp://me:password@127.0.0.1:{free_port()}")
    project.pipeline(f"sources: {{s: {{file: 'sftp:///in/a.csv', connection: partner}}}}\n{ONE_TABLE}")
    assert "`sftp` extra" in examined(project, code=FAILED)["source p.s"]
