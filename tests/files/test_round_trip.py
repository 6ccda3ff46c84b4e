"""Random tables, written in random dialects and spellings, come back exactly."""

import csv
import io
import json
import random
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from loadstone.sources.formats import text

COLUMNS = {"row_id": "integer", "note": "text", "amount": "decimal", "day": "date", "seen_at": "timestamp"}
DAYS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d", "%d-%b-%y", "%Y%m%d"]
CLOCKS = [" %H:%M:%S", "T%H:%M:%S", " %I:%M:%S %p", " %H:%M:%S.%f"]
PIECES = ["a", "Zoë", "表", " ", ", ", ";", "\t", "|", '"', "'", "\n", "\r\n", "\\", "#", "NA", "=1"]


def random_table(dice):
    """The first row shows the order of day, month and year."""
    rows = []
    for number in range(dice.randint(1, 60)):
        moment = datetime(1999, 3, 25) + timedelta(seconds=number and dice.randrange(10**8))
        note = "".join(dice.choices(PIECES, k=dice.randint(0, 5))).strip() or None
        amount = Decimal(dice.randint(-(10**9), 10**9) // 10 ** dice.randint(0, 8)).scaleb(-2)
        rows.append((number, note, amount, moment.date(), moment))
    return rows


def speller(dice):
    mark, group = dice.choice([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u00a0"), (".", "'")])
    frame, minus = dice.choice(["{}", "${}", "{} €"]), dice.choice(["-{}", "({})", "{}-"])
    day, moment = dice.choice(DAYS), dice.choice(DAYS) + dice.choice(CLOCKS)

    def spell(row):
        digits = frame.format(f"{abs(row[2]):,}".translate({ord(","): group, ord("."): mark}))
        amount = minus.format(digits) if row[2] < 0 else digits
        return [str(row[0]), row[1] or "", amount, row[3].strftime(day), row[4].strftime(moment)]

    return spell


@pytest.mark.parametrize("seed", range(60))
def test_csv(load, monkeypatch, seed):
    dice = random.Random(seed)
    monkeypatch.setattr(text, "BLOCK", dice.choice([256, 1000, 1 << 20]))
    table, spell, order = random_table(dice), speller(dice), dice.sample(range(5), 5)
    separator, extra = dice.choice(",;\t|"), dice.choice([[], [], [""]])
    quoting, written = dice.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), []

    def write(fields):
        csv.writer(line := io.StringIO(), delimiter=separator, quoting=quoting).writerow(fields)
        written.append(line.getvalue()[:-2] + dice.choice(["\n", "\r\n"]))
        return "".join(written[:-1]).count("\n") + 1

    for title in dice.choice([[], [["Sales report"], []], [["Exported", "2026-04-01"]]]):
        write(title)
    headers = [dice.choice([name, name.upper(), name.replace("_", " ").title()]) for name in COLUMNS]
    write([headers[place] for place in order] + extra)
    good, bad = [], []
    for row in table:
        fields = spell(row)
        good.append(write([fields[place] for place in order] + extra))
        if dice.random() < 0.1:
            write(dice.choice([[], [""] * 5]))
        if dice.random() < 0.1:
            fields[2] = "oops"
            bad.append(write(dice.choice([[fields[place] for place in order] + extra, ["1", "short"], ["x"] * 7])))
    loaded = load("".join(written).encode(dice.choice(["utf-8", "utf-8-sig", "utf-16"])), COLUMNS)
    assert (loaded.rows, loaded.lines, [each["line"] for each in loaded.rejects]) == (table, good, bad)


@pytest.mark.parametrize("seed", range(10))
def test_json(load, monkeypatch, seed):
    dice = random.Random(seed)
    monkeypatch.setattr(text, "BLOCK", dice.choice([64, 1 << 20]))
    table, spell = random_table(dice), speller(dice)
    records = [dict(zip(COLUMNS, spell(row), strict=True)) | {"row_id": row[0]} for row in table]
    lines = "\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    assert load(lines, COLUMNS, file="in.jsonl").rows == table
    assert load(json.dumps(records, indent=dice.choice([None, 1])), COLUMNS, file="in.json").rows == table
