"""Slack, Teams and plain webhooks, against a stand-in on loopback."""

import base64
import json

import pytest
from support.mail import Webhook

from loadstone.alerts.chat import Chat, Post
from loadstone.connections import Connections
from loadstone.errors import Failed, Invalid
from loadstone.masking import mask

MARKUP = "<!channel> <at>ann</at> *bold* [here](https://example.com/x) {{app_title}} {{DATE(2026-01-01T00:00:00Z)}}"
LINK = ("Open the log", "https://airflow.example.com/dags/p/runs/a%2Bb?x=1&y=2")
POST = Post("failure", "p failed", f"First line\n\n{MARKUP}\nLast line", LINK, {"pipeline": "p"})
TOKEN = "aVeryLongSlackToken12345"


@pytest.fixture
def chat(monkeypatch):
    def find(service, definition):
        monkeypatch.setenv("AIRFLOW_CONN_CHAT", definition if isinstance(definition, str) else json.dumps(definition))
        return Chat.find(service, "chat", Connections())

    return find


def test_slack_gets_data_only_as_plain_text(chat, webhook):
    chat("slack", f"{webhook.url}/services/T1/B2/{TOKEN}").send(POST)
    [post] = webhook.posts
    header, body, footer = post.json["attachments"][0]["blocks"]
    assert post.path == f"/services/T1/B2/{TOKEN}"
    assert header["text"] == {"type": "plain_text", "text": "p failed", "emoji": False}
    assert body["text"]["type"] == "plain_text"
    assert body["text"]["text"] == POST.text.replace("<", "&lt;").replace(">", "&gt;")
    assert footer["elements"][0]["text"] == "<https://airflow.example.com/dags/p/runs/a%2Bb?x=1&amp;y=2|Open the log>"
    assert mask(f"see {TOKEN}") == "see ***"


def test_a_long_text_is_cut_to_what_slack_takes(chat, webhook):
    chat("slack", f"{webhook.url}/services/T1/B2/{TOKEN}").send(Post("failure", "t" * 200, "a&" * 3000, None, {}))
    [post] = webhook.posts
    header, body, _ = post.json["attachments"][0]["blocks"]
    assert len(header["text"]["text"]) == 150
    assert 2990 < len(body["text"]["text"]) <= 3000


def test_teams_gets_data_only_in_text_runs(chat, certificate, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate.path))
    with Webhook(certificate) as teams:
        chat("teams", {"conn_type": "generic", "password": f"workflows://127.0.0.1:{teams.port}/flow/sig"}).send(POST)
    [post] = teams.posts
    card = post.json["attachments"][0]["content"]
    assert post.path.startswith("/workflows/flow/triggers/manual/paths/invoke?")
    assert {block["type"] for block in card["body"]} == {"RichTextBlock"}
    lines = [block["inlines"][0]["text"] for block in card["body"]]
    assert lines == ["p failed", "First line", MARKUP.replace("{{", "{ {"), "Last line"]
    assert card["actions"] == [{"type": "Action.OpenUrl", "title": LINK[0], "url": LINK[1]}]
    assert "entities" not in card["msteams"]


def test_a_webhook_gets_json_with_the_connections_login_and_headers(chat, webhook):
    fields = {"conn_type": "http", "host": f"{webhook.url}/in?a=1", "login": "robot", "password": "p@ss/word"}
    chat("webhook", fields | {"extra": {"headers": {"X-Team": "data"}}}).send(POST)
    [post] = webhook.posts
    assert (post.path, post.headers["X-Team"]) == ("/in?a=1", "data")
    assert post.headers["Authorization"] == f"Basic {base64.b64encode(b'robot:p@ss/word').decode()}"
    assert [post.json[key] for key in ("type", "title", "message")] == ["failure", POST.title, POST.text]
    assert post.json["loadstone"] == {"pipeline": "p"}


def test_a_webhook_takes_an_apprise_url_and_its_data_mentions_nobody(chat, webhook):
    found = chat("webhook", {"conn_type": "generic", "password": f"json://127.0.0.1:{webhook.port}/in"})
    found.send(Post("warning", "p warns", "@everyone <!channel> <@12> ann@example.com", LINK, {}))
    [post] = webhook.posts
    assert (post.path, post.json["type"], post.json["title"]) == ("/in", "warning", "p warns")
    text = "@\u200beveryone <\u200b!channel> <@\u200b12> ann@example.com"
    assert post.json["message"] == f"{text}\n\nOpen the log: {LINK[1]}"


def test_a_token_in_the_place_of_a_host_is_masked(monkeypatch):
    monkeypatch.setenv("PUSH_URL", "pbul://aTokenInThePlaceOfAHost")
    assert "Apprise takes the URL" in Chat.find("webhook", "${PUSH_URL}", Connections()).probe()
    assert mask("see aTokenInThePlaceOfAHost") == "see ***"


def test_a_scheme_that_apprise_does_not_know_is_refused(chat):
    with pytest.raises(Invalid, match="no URL that `webhook` can post to"):
        chat("webhook", {"conn_type": "generic", "password": "nonesuch://127.0.0.1/in"}).probe()


def test_a_probe_trusts_the_authorities_that_a_post_would(chat, certificate, monkeypatch):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    with Webhook(certificate) as server:
        found = chat("webhook", f"https://127.0.0.1:{server.port}/in")
        with pytest.raises(Failed, match="no certificate that can be trusted"):
            found.probe()
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate.path))
        assert "its host answers" in found.probe()
    assert server.posts == []


@pytest.mark.parametrize(
    ("definition", "url"),
    [
        ("https://example.com/a/b?key=1", "https://example.com/a/b?key=1"),
        ("http://https://example.com:8443/a", "https://example.com:8443/a"),
        ({"conn_type": "http", "host": "example.com/a", "schema": "https"}, "https://example.com/a"),
        ({"conn_type": "http", "host": "example.com/a", "schema": "https", "port": 1}, "https://example.com:1/a"),
        ({"conn_type": "slackwebhook", "password": "T1/B2/C3"}, "https://hooks.slack.com/services/T1/B2/C3"),
        ({"conn_type": "slackwebhook", "password": "https://example.com/s"}, "https://example.com/s"),
    ],
)
def test_the_url_is_read_from_each_form_of_connection(chat, definition, url):
    assert chat("webhook", definition).url == url
