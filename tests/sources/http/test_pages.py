import gzip
import json
import threading

import pytest
from support.api import Reply
from support.programs import free_port

from loadstone.testing.project import BLOCKED, FAILED

CSV = {"Content-Type": "text/csv"}
ONE = [{"id": 1}]
MANY = "id\n" + "".join(f"{each}\n" for each in range(5000))


def test_numbers_are_exact(api, load, project):
    api.on("/a", '[{"id": 9007199254740993, "price": 1234567890123456.78, "deep": {"rate": 0.10}}]')
    load("columns: {id: integer, price: decimal, rate: {type: decimal, from: deep.rate}}")
    assert project.rows("t", "id", "price", "rate") == [("9007199254740993", "1234567890123456.78", "0.10")]


@pytest.mark.parametrize(
    ("keys", "reply"),
    [
        ("", Reply('[{"id": 1, "name": "Café"}]', headers={"Content-Type": "text/html"})),
        ("", Reply('{"id": 1, "name": "Café"}'.encode("utf-16"))),
        ("records: daily", Reply({"daily": {"id": [1], "name": ["Café"]}})),
        ("", Reply('{"id": 1, "name": "Café"}\n', headers={"Content-Type": "application/x-ndjson"})),
        ("", Reply(gzip.compress('[{"id": 1, "name": "Café"}]'.encode()), headers={"Content-Encoding": "gzip"})),
        ("", Reply("id;name\r\n1;Café\r\n".encode("cp1252"), headers={"Content-Type": "text/csv; charset=ISO-8859-1"})),
        ("encoding: cp1252", Reply("id,name\n1,Café".encode("cp1252"), headers={"Content-Type": "text/plain"})),
        ("", Reply("id,name\n1,Café\n", headers={**CSV, "Content-Length": None})),
        ("nulls: [NA]", Reply("id,name,age\n1,Café,NA\n", headers=CSV)),
    ],
)
def test_formats(api, load, project, keys, reply):
    api.on("/a", reply)
    load(f"columns: {{id: integer, name: text, age: {{type: integer, default: 1}}}}, {keys}")
    assert project.rows("t", "id", "name") == [("1", "Café")]


@pytest.mark.parametrize(
    ("reply", "says"),
    [
        (Reply({"error": "token expired"}), "token expired"),
        (Reply({"ok": False, "why": "invalid_auth"}), "invalid_auth"),
        (Reply({"message": "Bad credentials", "documentation_url": "/docs"}), "Bad credentials"),
        (Reply('{"error": "busy"}', headers={"Content-Type": "application/x-ndjson"}), "busy"),
        (Reply({"error": "no such report"}, headers=CSV), "no such report"),
        (Reply("<!doctype html><title>Sign in</title>", headers=CSV), "Sign in"),
        (Reply({"detail": "expired"}, 401), "401"),
        (Reply({"job": "queued"}, 202), "202"),
        (Reply(MANY, 206, CSV), "206"),
        (Reply(MANY, headers=CSV, cut_at=103), "could not be read"),
        (Reply(MANY, headers={**CSV, "Content-Length": None}, cut_at=102), "may be cut off"),
        (Reply(ONE * 50, headers={"Content-Length": None}, cut_at=100), "cut off"),
        (Reply(gzip.compress(MANY.encode())[:-200], headers={**CSV, "Content-Encoding": "gzip"}), "cut off"),
        (Reply(ONE, headers={"Content-Length": 5 << 30}), "limit of 4 GB"),
        (Reply("", 302, {"Location": "/a"}), "redirects more than"),
    ],
)
def test_a_bad_answer_publishes_nothing(api, load, reply, says):
    api.on("/a", reply)
    assert not load("allow_empty: true, retries: 1", code=FAILED, says=[says])["committed"]


@pytest.mark.parametrize("beside", [{"errors": [{"message": "partial"}]}, {"code": 429}, {"status": "error"}])
def test_records_beside_an_error_are_not_trusted(api, load, beside):
    api.on("/a", {"data": ONE, **beside})
    load("records: data", code=FAILED, says=["reports an error"])


def test_a_key_that_is_read_is_no_error(api, load, ids):
    api.on("/a", {"errors": ONE, "error": None, "status": "ok"}, {"id": 2, "error": "disk full"})
    load("records: errors, columns: {id: integer}")
    load("columns: {id: integer, error: text}")
    assert ids() == [2]


def test_records_further_in_are_pointed_at(api, load):
    api.on("/a", {"result": {"items": ONE}})
    load(code=BLOCKED, says=["records: result.items"])
    load("records: result.item", code=FAILED, says=["Did you mean `result.items`?"])


def test_no_content_is_no_rows(api, load, ids):
    api.on("/a", ONE, Reply("", 204))
    load("columns: {id: integer}")
    load("columns: {id: integer}", code=BLOCKED)
    load("columns: {id: integer}, allow_empty: true")
    assert ids() == []


def test_the_size_of_json_is_limited_also_when_it_is_packed(api, load, monkeypatch):
    monkeypatch.setattr("loadstone.sources.http.page.LARGEST_JSON", 1 << 20)
    api.on("/a", Reply(gzip.compress(json.dumps(ONE * 200_000).encode()), headers={"Content-Encoding": "gzip"}))
    load(code=FAILED, says=["limit of 1 MB"])


def test_passing_failures_are_tried_again_after_the_pause_that_was_asked(api, load, ids, pauses):
    dated = {"Date": "Tue, 03 Mar 2026 10:00:00 GMT", "Retry-After": "Tue, 03 Mar 2026 10:00:40 GMT"}
    api.on("/a", Reply({}, 429, {"Retry-After": 7}), Reply({}, 503, dated), Reply(ONE, cut_at=3), Reply({}, 500), ONE)
    load()
    assert ids() == [1]
    assert [int(each) for each in pauses] == [7, 40, 2, 4]


@pytest.mark.parametrize(
    ("reply", "tries", "says"),
    [
        (Reply("down for repairs", 503), 3, "503 Service Unavailable: down for repairs"),
        (Reply({}, 429, {"Retry-After": 3600}), 1, "pause of 3,600 s"),
        (Reply({}, 404), 1, "404"),
    ],
)
def test_tries_come_to_an_end(api, load, reply, tries, says):
    api.on("/a", reply)
    load("retries: 2", code=FAILED, says=[says])
    assert len(api.asked) == tries


def test_a_silent_server(api, load):
    released = threading.Event()
    api.on("/a", lambda _: released.wait(60) and ONE)
    load("timeout: 1s, retries: 0", code=FAILED, says=["silent for 1 s"])
    released.set()


def test_no_server(load):
    load(http=f"http://127.0.0.1:{free_port()}/a", code=FAILED, says=["could not be read", "tried 5 times"])


def test_the_window_is_escaped(api, load):
    api.on("/2026/03/01", ONE)
    keys = 'params: {to: "{end}", tag: [a&b, 2], all: true}, headers: {X-Day: "{date}"}'
    address = api.url + "/{date:%Y/%m/%d}?from={start}"
    load(keys, "--date", "2026-03-01", http=address, top="timezone: Asia/Kolkata")
    [asked] = api.asked
    assert asked.params["from"] == "2026-03-01T00:00:00+05:30"
    assert asked.params["to"] == "2026-03-02T00:00:00+05:30"
    assert asked.target.endswith("&tag=a%26b&tag=2&all=true")
    assert asked.headers["x-day"] == "2026-03-01"


def test_a_date_is_asked_for_each_day_of_the_window(api, load, ids):
    api.on("/a", lambda asked: {"r": [{"id": int(asked.params["day"]) % 2}], "n": 1})
    load('params: {day: "{date:%Y%m%d}"}, records: r, total: n', "--date", "2026-03-03", top='schedule: "@weekly"')
    assert [asked.params["day"] for asked in api.asked] == [f"2026030{day}" for day in range(1, 8)]
    assert ids() == [0, 0, 0, 1, 1, 1, 1]


def test_recorded_pages_never_lead_to_the_network(api, load, ids, project):
    project.write("my data/1.json", json.dumps({"r": ONE, "next": "2.json"}))
    project.write("my data/2.json", json.dumps({"r": [{"id": 2}]}))
    load("records: r, next: next, params: {limit: 5}", http="my data/1.json")
    assert ids() == [1, 2]
    project.write("my data/2.json", json.dumps({"r": [], "next": f"{api.url}/a"}))
    load("records: r, next: next", http="my data/1.json", code=FAILED, says=["not recorded"])
    load(http="/v1/no-such-orders", code=FAILED, says=["`connection`"])
    assert not api.asked
