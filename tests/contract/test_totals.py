"""A totals row is not counted twice, and a row that only looks like one is not lost."""

import pytest

COLUMNS = {"item": "text", "qty": "integer", "amount": "decimal"}
ROWS = "item;qty;amount\na;1;1,50\nb;2;1.000,25\n"


@pytest.mark.parametrize("columns", [COLUMNS, None, {"item": "text"}])
@pytest.mark.parametrize("total", ["Total;3;1.001,75", "GRAND TOTAL:;;1001,75", "Summe;1,5;1.001,75\n;;\n"])
def test_a_total_is_filtered(load, columns, total):
    loaded = load(ROWS + total, columns)
    assert (loaded["item"], loaded.report.filtered) == (["a", "b"], 1)


def test_each_file_has_its_own_total(load):
    loaded = load(dict.fromkeys(["a.csv", "b.csv"], ROWS + "Total;3;"), COLUMNS, file="*.csv")
    assert [(part.read, part.accepted) for part in loaded.report.parts] == [(3, 2), (3, 2)]


def test_a_row_that_is_not_the_sum_stays_with_a_warning(load):
    loaded = load(ROWS + "Total;7;9,00\n", COLUMNS)
    assert loaded["item"] == ["a", "b", "Total"]
    assert "Line 4" in loaded.warnings


@pytest.mark.parametrize("last", ["c;3;1.001,75", "Total Gym;3;9,00", "Total Recall;0;"])
def test_a_product_stays(load, last):
    assert load(ROWS + last, COLUMNS).report.accepted == 3


def test_a_total_that_bad_rows_keep_from_being_checked_is_a_reject(load):
    loaded = load(ROWS + "c;;oops\nTotal;;1.005,75\n", COLUMNS)
    assert [each["line"] for each in loaded.rejects] == [4, 5]


@pytest.mark.parametrize(
    "footer",
    [
        "Total: Campaigns;3;1.001,75\nTotal: Account;3;1.001,75\n",
        "Subtotal;3;1.001,75\nGrand total;3;1.001,75\n",
        "Total;3;1.001,75\n;;\nPrinted on Monday;;\n",
    ],
)
def test_further_totals_and_notes_below_a_total_are_filtered(load, footer):
    loaded = load(ROWS + footer, COLUMNS)
    assert (loaded["item"], loaded.report.filtered) == (["a", "b"], 2)


def test_a_product_above_a_total_stays(load):
    assert load(ROWS + "Total Gym;3;1.001,75\nTotal;6;2.003,50\n", COLUMNS)["item"] == ["a", "b", "Total Gym"]


def test_a_whole_order_that_happens_to_be_the_sum_stays_with_a_warning(load):
    loaded = load("id,customer,amount\nA1,Ann,1\nA2,Bo,2\nA3,Total Wine,3\n")
    assert (loaded["id"], "Line 4" in loaded.warnings) == (["A1", "A2", "A3"], True)


def test_a_last_row_with_its_fields_swapped_is_not_filtered_as_their_sum(project):
    project.pipeline("sources: {s: {file: s.csv, columns: {id: integer, email: text}}}\noutputs: {t: {sql: from s}}")
    project.write("s.csv", "id,email\n1,a@example.com\n2,b@example.com\nc@example.com,3\n")
    project.run(code=3)


@pytest.mark.parametrize("count", [1, 2, 30])
def test_a_bad_last_row_is_no_count_just_because_the_rows_are_numbered(project, count):
    source = "{file: s.csv, columns: {id: text, amount: decimal}, max_rejected: 1}"
    project.pipeline(f"sources: {{s: {source}}}\noutputs: {{t: {{sql: from s}}}}")
    project.write("s.csv", "id,amount\n" + "".join(f"{n + 1},0.10\n" for n in range(count)) + f"{count + 1},twelve\n")
    report = project.run()["sources"]["s"]
    assert (report["accepted"], report["rejected"]) == (count, 1)
