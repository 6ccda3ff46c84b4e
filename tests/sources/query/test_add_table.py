from loadstone.testing.project import FAILED, INVALID


def written(project, name):
    return (project.root / f"pipelines/{name}.yaml").read_text()


def test_the_databases_types_are_pinned(shop, project):
    table = "`user`" if shop.clock.startswith("datetime") else '"user"'
    shop.execute(f"create table {table} (id int, zip text, price decimal(9, 3), updated_at {shop.clock})")
    shop.execute(f"insert into {table} values (1, '12345', 1.125, '2026-03-01 10:00:00')")
    project.call("add", "--connection", "shop", "user")
    assert "zip: {type: text, trim: false}" in written(project, "user")
    assert "`cursor: updated_at`" in written(project, "user")
    project.run(name="user")
    assert project.rows('"user"', "id", "typeof(zip)", "price") == [("1", "VARCHAR", "1.125")]


def test_types_that_no_contract_has_are_kept(postgres, project):
    postgres.execute('create schema "Shop"; create table "Shop"."Order Items" as select gen_random_uuid() as id')
    project.call("add", "--connection", "shop", "Shop.Order Items")
    project.run(name="order_items")
    assert project.rows("order_items", "typeof(id)") == [("UUID",)]


def test_what_is_no_table(sqlite, project):
    sqlite.execute("create table u (id int)")
    project.call("add", "--connection", "shop", "u; select 1", code=FAILED, says=["no such table"])
    project.call("add", "--connection", "shop", "u", "--sheet", "1", code=INVALID, says=["--sheet"])
    assert not list((project.root / "pipelines").iterdir())
