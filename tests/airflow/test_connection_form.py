"""The connection types that Loadstone adds to Airflow's form."""

import json
import re
from pathlib import Path

import loadstone
from loadstone.airflow.forms.connection_form import FORMS, tidy_extras, with_missing_types
from loadstone.connections import Connection
from loadstone.databases import DATABASES
from loadstone.plugins import DESTINATIONS, registered
from loadstone.storage import google_login


def test_every_kind_that_loadstone_reads_is_in_the_form():
    source = "\n".join(path.read_text() for path in Path(loadstone.__file__).parent.rglob("*.py"))
    lists = re.findall(
        r'connection_for\(.*(\[.*\])|connection\.kind (?:==|!=|in|not in) ("\w+"|[(\[{].*?[)\]}])', source
    )
    named = set(re.findall(r'"(\w+)"', str(lists)))
    assert {"aws", "sftp", "slackwebhook"} <= named
    read = {*registered(DESTINATIONS), *DATABASES, *google_login.KINDS, *named, "http", "smtp"}
    assert read == {Connection("any", name).kind for name in (*FORMS, "duckdb", "smtp")}


def test_a_providers_type_is_left_as_it_is():
    theirs = {"connection_type": "postgres", "hook_name": "Postgres"}
    assert [each for each in with_missing_types([theirs]) if each["connection_type"] == "postgres"] == [theirs]


def test_our_empty_fields_are_saved_as_nulls_and_a_providers_are_dropped():
    extra = json.dumps({"iam_role": None, "aws_conn_id": "", "s3_staging": "s3://lake", "options": ""})
    changed = tidy_extras({"conn_type": "redshift", "extra": extra})
    assert json.loads(changed["extra"]) == json.loads(extra) | {"aws_conn_id": None}
    assert tidy_extras({"conn_type": "http", "extra": '{"srv_lookup": null}'}) == {"extra": "{}"}
    assert tidy_extras({"conn_type": "generic", "extra": extra}) == {}
    assert tidy_extras({"conn_type": "redshift", "extra": "not JSON"}) == {}
