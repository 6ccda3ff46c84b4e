"""Settings reach nothing that is stored or shown, and masking them harms no data."""

import csv
import io
import json
import os

import pyarrow.parquet as pq
import pytest

from loadstone import masking, settings


def stored(project):
    files = [path for path in (project.root / ".loadstone").rglob("*") if path.is_file()]
    tables = [str(pq.read_table(path).to_pylist()) for path in files if path.name.endswith("rejects.parquet")]
    return "".join([*tables, *(path.read_text() for path in files if path.suffix in (".json", ".html"))])


def test_settings_are_shown_by_their_names(project):
    project.write(".env", "FOLDER=swordfish\nSALT=pepper\nSCHEMA=marlin\nECHOED=a1b2c3d4e5\n")
    project.write("swordfish/in.csv", "id,note\n1,a\nx,key a1b2c3d4e5\n")
    project.pipeline("""
        sources: {s: {file: "${FOLDER}/in.csv", columns: {id: integer}, max_rejected: 1}}
        outputs: {t: {sql: "select id, ${SALT} as salt from s", table: "${SCHEMA}.t"}}
    """)
    record = project.run()
    assert record["sources"]["s"]["parts"][0]["name"] == "${FOLDER}/in.csv"
    assert record["outputs"]["t"]["target"] == "${SCHEMA}.t"
    assert project.rejects()[0]["record"] == {"id": "x", "note": "key ${ECHOED}"}
    project.call("rejects", "p", "--csv", "fix.csv")
    assert "x,key a1b2c3d4e5," in (project.root / "fix.csv").read_text()
    assert project.rows("marlin.t", "salt") == [("pepper",)]
    project.call("report")
    said = [project.call(*each) for each in (["rejects", "p"], ["status", "p"], ["doctor"], ["run", "p"])]
    said.append(project.call("sql", "select cast(salt as int) from marlin.t", code=1))
    everything = stored(project) + "".join(each.out + each.err for each in said)
    assert [it for it in ("swordfish", "pepper", "marlin", "a1b2c3d4e5") if it in everything] == []


def test_all_that_users_code_prints_is_masked(project):
    project.write(".env", "WORD=swordfish\nAIRFLOW_CONN_UNUSED=ftp://me:barracuda@127.0.0.1\n")
    os.environ["ONLY_HERE"] = "halibut"
    project.write(
        "pipelines/code.py",
        "import os, subprocess, sys\n"
        "def rows():\n    print('source', os.environ['WORD'], file=sys.stderr)\n    yield {'id': 1}\n"
        "def same(s):\n    sys.stdout.write('output sword')\n    sys.stdout.write('fish')\n    return s\n"
        "def after():\n    print('then barracuda')\n    subprocess.run('echo program $WORD', shell=True)\n",
    )
    project.pipeline("""
        sources: {s: {python: "code.py:rows"}}
        outputs: {t: {python: "code.py:same"}}
        then: [{python: "code.py:after"}, {shell: "echo shell $WORD ${ONLY_HERE}; false"}]
    """)
    wanted = ["source ${WORD}", "output ${WORD}", "then ***", "program ${WORD}", "shell ${WORD} ${ONLY_HERE}"]
    said = project.spawn("run", "p", "--json", code=1, says=wanted)
    assert json.loads(said.out)["committed"]
    assert not [it for it in ("swordfish", "barracuda", "halibut") if it in said or it in stored(project)]


def test_ordinary_settings_harm_no_data_and_no_logic(project):
    project.write(
        ".env", "ENV=prod\nDROP=incoming\nOUT=exports2026\nWHO=ann@example.com\nSORT_KEY=order_date\nJOB=sales\n"
    )
    note = "prod incoming exports2026 ann@example.com order_date sales"
    project.write("incoming/a.csv", f"id,note\n1,{note}\nx,{note}\n")
    project.pipeline(
        """
        sources: {s: {file: "${DROP}/*.csv", only_new: true, columns: {id: integer, note: text}, max_rejected: 1}}
        outputs: {t: {sql: from s, table: "t_${DROP}", mode: append}}
        """,
        name="sales",
    )
    first = project.run(name="sales")
    assert first["sources"]["s"]["parts"][0]["name"] == "${DROP}/a.csv"
    project.call("rejects", "sales", "--csv", "fix.csv")
    assert next(csv.DictReader(io.StringIO((project.root / "fix.csv").read_text("utf-8-sig"))))["note"] == note
    assert project.run(name="sales")["status"] == "unchanged"
    project.write("incoming/a.csv", f"id,note\n1,{note}\n2,{note}\n")
    project.run("--redo", first["id"], name="sales")
    assert project.rows("t_incoming", "id", "note") == [("1", note), ("2", note)]


def test_messages_and_commands_stay_whole():
    values = {"MODE": "refresh", "N": "1000", "DIR": "data", "UNIT": "port", "SCHEMA": "finance", "DAY": "20260301"}
    settings.remember(values | {"LOADSTONE_MEMORY_LIMIT": "512MB", "AIRFLOW__CORE__EXECUTOR": "LocalExecutor"})
    text = "1000 data, 512MB, LocalExecutor, import: loadstone run p --full-refresh --redo 20260301-101010-123456ab"
    assert masking.mask(text) == text
    assert masking.mask(masking.mask("finance.t")) == "${SCHEMA}.t"
    assert masking.mask_credentials("alter table finance.t") == "alter table finance.t"


@pytest.mark.parametrize("before", [0, 195])
@pytest.mark.parametrize("length", [12, 30_000])
def test_a_long_value_is_cut_without_showing_half_a_secret(before, length):
    secret = "k3y" * (length // 3)
    masking.remember_secret(secret)
    shown = masking.masked_start("." * before + secret * 300, 200)
    assert shown == ("." * before + "***" * 300)[:200] + "…"


def test_a_value_that_the_environment_already_has_is_masked(project):
    project.write(".env", "WORD=swordfish\n")
    os.environ["WORD"] = "halibut"
    settings.load(project.root / ".env")
    assert masking.mask("swordfish halibut") == "${WORD} ${WORD}"


def test_settings_that_came_without_a_file_are_masked_in_a_later_process(project):
    settings.load(stream=io.StringIO("WORD=swordfish\n"))
    project.pipeline("outputs: {t: {sql: select 1 as id}}\nthen: [{shell: echo $WORD}]")
    assert "swordfish" not in project.spawn("run", "p", says=["${WORD}"])


@pytest.mark.parametrize("umask", [0o000, 0o002, 0o022])
def test_the_store_is_for_its_owner_and_group(project, umask):
    project.pipeline("outputs: {f: {sql: select 1 as id, file: out/f.csv}}")
    store, before = project.root / ".loadstone/store", os.umask(umask)
    try:
        store.mkdir(parents=True)
        project.run()
    finally:
        os.umask(before)
    for path in [store, *store.rglob("*")]:
        assert path.stat().st_mode & 0o777 == (0o770 if path.is_dir() else 0o660) & ~umask, path
    assert (project.root / "out/f.csv").stat().st_mode & 0o777 == 0o666 & ~umask


def test_a_number_and_what_a_sources_program_prints_are_masked(project):
    project.write(".env", "PIN=48151623\n")
    project.write("pipelines/f.py", "import os\ndef fetch():\n    os.system('echo $PIN')\n    yield {'id': 1}\n")
    project.pipeline("""
        sources: {s: {python: "f.py:fetch"}}
        outputs: {t: {sql: "select cast(${PIN} as bigint) as pin from s"}}
    """)
    printed = project.spawn("run", "p", "--json")
    assert json.loads(printed.out)["outputs"]["t"]["preview"] == [{"pin": "${PIN}"}]
    assert printed.err == "${PIN}\n"
    project.call("report")
    assert (project.root / ".loadstone/report.html").stat().st_mode & 0o007 == 0
