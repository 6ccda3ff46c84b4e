import html
import json
import logging
from base64 import b64encode
from urllib.parse import quote, urlsplit

import pytest
from support.api import Api, Reply
from support.mail import Certificate

from loadstone.testing.project import FAILED

SECRET = "quiet/horse42+&é"
TOKEN = "quiet/horse42+&="
ONE = [{"id": 1}]
EVERY_WAY = {"password": TOKEN, "extra": {"X-Api-Key": f"{TOKEN}h", "params": {"appid": SECRET}}}


@pytest.fixture
def connect(project, api):
    return lambda **fields: project.connect("shop", {"conn_type": "http", "host": api.url, **fields})


@pytest.mark.parametrize(
    ("fields", "header", "value"),
    [
        ({"password": TOKEN}, "authorization", f"Bearer {TOKEN}"),
        ({"login": "me", "password": SECRET}, "authorization", f"Basic {b64encode(f'me:{SECRET}'.encode()).decode()}"),
        ({"login": "sk_dummy"}, "authorization", "Basic c2tfZHVtbXk6"),
        ({"extra": {"X-Api-Key": TOKEN, "timeout": 5}}, "x-api-key", TOKEN),
        ({"extra": {"headers": {"Authorization": f"Token {TOKEN}"}}}, "authorization", f"Token {TOKEN}"),
    ],
)
def test_authentication(api, load, connect, fields, header, value):
    api.on("/a", ONE)
    connect(**fields)
    load("connection: shop", http="/a")
    assert api.asked[0].headers[header] == value
    assert "timeout" not in api.asked[0].headers


@pytest.mark.parametrize(
    "definition",
    [
        "http://:dummy-token@127.0.0.1:PORT/v2",
        '{"conn_type": "http", "host": "127.0.0.1/v2/", "port": PORT, "schema": "http", "password": "dummy-token"}',
    ],
)
def test_a_path_lies_under_the_connections_own(api, load, project, definition):
    api.on("/v2/a", ONE)
    project.connect("shop", definition.replace("PORT", str(urlsplit(api.url).port)))
    load("connection: shop", http="/a")
    assert api.asked[0].headers["authorization"] == "Bearer dummy-token"


def test_credentials_follow_links_and_redirects_on_their_own_origin(api, load, connect):
    api.on("/a", Reply(ONE, headers={"Link": "</b>; rel=next"}))
    api.on("/b", Reply("", 307, {"Location": "/c"}))
    api.on("/c", [{"id": 2}])
    connect(**EVERY_WAY)
    load("connection: shop", http="a")
    assert [(each.params, each.headers["x-api-key"]) for each in api.asked] == [({"appid": SECRET}, f"{TOKEN}h")] * 3


@pytest.mark.parametrize("way", ["redirect", "link", "address"])
def test_credentials_go_to_no_other_origin(api, load, ids, connect, way):
    connect(**EVERY_WAY)
    with Api() as other:
        other.on("/b", ONE)
        onward = f"{other.url}/b?appid={quote(SECRET)}&part=2&back={quote('/a?appid=' + quote(SECRET))}"
        headers = {"Location": onward, "Link": f"<{onward}>; rel=next", "Set-Cookie": "session=horse42"}
        api.on("/a", Reply([], 302 if way == "redirect" else 200, headers))
        load("connection: shop, headers: {X-Team: horse42}", http=f"{other.url}/b?part=2" if way == "address" else "/a")
    [asked] = other.asked
    assert asked.target == "/b?part=2"
    assert "horse42" not in str(asked.headers)
    assert ids() == [1]


def test_an_expired_token_on_a_later_page(api, load, ids, connect):
    connect(password=TOKEN)
    api.on("/a", [{"id": 7}], Reply(ONE, headers={"Link": "</b>; rel=next"}))
    api.on("/b", Reply({}, 401))
    load("connection: shop", http="/a")
    load("connection: shop", http="/a", code=FAILED, says=["401", "`shop`", "expired"])
    assert ids() == [7]


@pytest.mark.parametrize("status", [200, 403, 500])
@pytest.mark.parametrize(
    "spelt",
    [
        json.dumps,
        lambda said: json.dumps(said).replace("/", "\\/").replace("&", "\\u0026"),
        lambda said: f"<p>{html.escape(str(said))}",
    ],
)
def test_no_secret_is_printed_logged_or_stored(api, project, connect, caplog, status, spelt):
    caplog.set_level(logging.DEBUG)
    connect(**EVERY_WAY)
    api.on("/a", Reply("", 302, {"Location": "/b?X-Amz-Signature=horse42signed"}))
    api.on(
        "/b",
        lambda asked: Reply(
            spelt(
                {
                    "error": [
                        asked.params["appid"],
                        asked.target.rpartition("&")[2],
                        asked.headers["authorization"],
                        asked.headers["x-api-key"],
                    ]
                }
            ),
            status,
        ),
    )
    project.pipeline("sources:\n  s: {http: /a, connection: shop}\noutputs:\n  t: {sql: select * from s}\n")
    printed = project.call("run", "p", code=FAILED, says=["Bearer ***"])
    assert "horse42" not in printed
    assert "horse42" not in caplog.text
    assert not [
        path for path in (project.root / ".loadstone").rglob("*") if path.is_file() and b"horse42" in path.read_bytes()
    ]


def test_secrets_in_the_address_stay_out_of_the_record(api, load, monkeypatch):
    monkeypatch.setenv("MINE", "mule42mule")
    api.on("/a", ONE)
    record = load(http=api.url.replace("//", "//me:mule42pass@") + "/a?api_key=${MINE}&q=1")
    assert record["sources"]["s"]["parts"][0]["name"] == f"{api.url}/a?api_key=${{MINE}}&q=1"
    assert api.asked[0].params["api_key"] == "mule42mule"
    assert api.asked[0].headers["authorization"] == f"Basic {b64encode(b'me:mule42pass').decode()}"


def test_certificates_are_checked(load, project, ids):
    with Api(Certificate(project.root)) as secure:
        secure.on("/a", ONE)
        load("retries: 0", http=f"{secure.url}/a", code=FAILED, says=["CERTIFICATE_VERIFY_FAILED"])
        project.connect("shop", {"conn_type": "http", "host": secure.url, "extra": {"verify": "certificate.pem"}})
        load("connection: shop", http="/a")
    assert ids() == [1]
