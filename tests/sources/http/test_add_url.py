from base64 import b64encode

import pytest
from support.api import Reply

from loadstone.testing.project import FAILED


def written(project, name):
    return (project.root / f"pipelines/{name}.yaml").read_text()


def test_records_paging_and_types_are_found(api, project):
    def page(asked):
        number = int(asked.params.get("p", 0))
        results = [{"id": number, "price": 1.25, "day": "2026-03-01"}]
        return {"count": 8, "next": f"?p={number + 1}" if number < 7 else None, "results": results}

    api.on("/v1/orders/", page)
    project.call("add", f"{api.url}/v1/orders/", says=["first 5 pages", "loadstone run orders"])
    assert max(int(each.params.get("p", 0)) for each in api.asked) == 4
    project.run(name="orders")
    assert project.rows("orders", "count(*)", "sum(price)", "max(day) + 1") == [("8", "10.00", "2026-03-02")]


def test_csv_in_a_code_page(api, project):
    api.on("/Shop-List.csv", Reply("Name;Price\nCafé;1,50\n".encode("cp1252"), headers={"Content-Type": "text/csv"}))
    project.call("add", f"{api.url}/Shop-List.csv", says=["cp1252"])
    project.run(name="shop_list")
    assert project.rows("shop_list", "name", "price") == [("Café", "1.50")]


def test_no_secret_is_written_into_the_pipeline(api, project):
    path = "/v6/0a1b2c3d4e5f6a7b8c9d/rates"
    query = "?apiKey=quiet%2Fhorse42&code=9z8y7x6w5v4u3t2s1r&base=EUR"
    api.on(path, [{"id": 1}])
    printed = project.call("add", api.url.replace("//", "//mule42:pass%40horse42@") + path + query + "#token=horse42")
    for secret in ("horse42", "0a1b2c3d", "9z8y7x6w", "mule42"):
        assert secret not in written(project, "rates")
        assert secret not in printed
        assert secret not in str(project.run(name="rates"))
    assert "base=EUR" in written(project, "rates")
    assert {each.target for each in api.asked} == {path + query}
    assert api.asked[-1].headers["authorization"] == f"Basic {b64encode(b'mule42:pass@horse42').decode()}"


def test_a_path_on_a_connection_with_a_date(api, project):
    api.on("/sales", [{"id": 1}])
    project.connect("shop", {"conn_type": "http", "host": api.url, "password": "dummy-token"})
    project.call("add", "/sales?day={date}", "--connection", "shop")
    project.run("--date", "2026-03-01", name="sales")
    assert api.asked[-1].params == {"day": "2026-03-01"}
    assert api.asked[-1].headers["authorization"] == "Bearer dummy-token"


@pytest.mark.parametrize("beside", [{"nextPageToken": "abc"}, {"has_more": True}])
def test_paging_that_cannot_be_told_is_left_to_the_user(api, project, beside):
    api.on("/items", {"data": [{"id": 1}], **beside})
    project.call("add", f"{api.url}/items", says=["is not the last one"])
    project.run(name="items", code=FAILED, says=["is not the last one"])


def test_a_failure_writes_nothing(api, project):
    assert "horse42" not in project.call("add", f"{api.url}/gone?token=horse42", code=FAILED, says=["404"])
    assert [path.name for path in project.root.rglob("*")] == ["pipelines"]
