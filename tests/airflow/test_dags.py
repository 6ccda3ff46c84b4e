"""The DAGs that are built, in an Airflow that Loadstone did not set up."""

from support.airflow import in_airflow
from support.airflow_pipelines import daily, snapshot


def test_parsing_is_light_and_takes_a_name_a_path_or_a_model(project):
    more = "schedule: '0 6 * * *'\nto: absent\nowner: ada\ntimeout: 1h\nretries: {count: 3, delay: 1m, backoff: true}"
    daily(project, "p", f"{more}\nthen: [{{shell: 'true'}}]", source="wait: 1h")
    snapshot(project, "q")
    project.write(
        "dags/deep/all.py",
        """
from loadstone import Output, Pipeline
from loadstone.airflow import dag

named = dag("p")
filed = dag("../../pipelines/q.yaml", dag_id="other")
built = dag(Pipeline(name="r", outputs={"one": Output(sql="select 1 as n")}))
""",
    )
    found = in_airflow(
        project,
        """
        import json, os, runpy, sys
        file = os.path.abspath("dags/deep/all.py")
        os.chdir("/")
        dags = runpy.run_path(file)
        from airflow.serialization.serialized_objects import DagSerialization
        stored = [DagSerialization.to_dict(dags[name]) for name in ("named", "filed", "built")]
        load = dags["named"].get_task("load")
        print(json.dumps({
            "ids": [DagSerialization.from_dict(each).dag_id for each in stored],
            "heavy": sorted({"duckdb", "pyarrow", "psycopg"} & set(sys.modules)),
            "graph": {task.task_id: sorted(task.downstream_task_ids) for task in dags["named"].tasks},
            "retries": [load.retries, load.retry_delay.seconds, load.retry_exponential_backoff],
            "others": [load.owner, load.execution_timeout.seconds],
        }))
        """,
    )
    assert found == {
        "ids": ["p", "other", "r"],
        "heavy": [],
        "graph": {
            "wait": ["begin"],
            "begin": ["extract_sales"],
            "extract_sales": ["validate"],
            "validate": ["transform"],
            "transform": ["load"],
            "load": ["catch_up", "then_1"],
            "then_1": ["notify"],
            "notify": ["verdict"],
            "catch_up": ["verdict"],
            "verdict": [],
        },
        "retries": [3, 60, 2.0],
        "others": ["ada", 3600],
    }


def test_the_timetable_follows_the_clock_and_catches_up_only_where_each_window_counts(project):
    found = in_airflow(
        project,
        """
        import json
        from datetime import UTC, datetime, timedelta
        from airflow.timetables.base import TimeRestriction
        from loadstone.airflow.timetable import WindowTimetable

        def following(table, last):
            interval = table.infer_manual_data_interval(run_after=datetime.fromisoformat(last))
            anytime = TimeRestriction(None, None, False)
            return table.next_dagrun_info(last_automated_data_interval=interval, restriction=anytime)

        spring = following(WindowTimetable("0 6 * * *", "Europe/London", None, True), "2025-03-29T06:00Z")
        snapshot = following(WindowTimetable("0 * * * *", "UTC"), "2025-03-30T06:00Z")
        print(json.dumps({
            "spring": [f"{it:%d %H:%M}" for it in (*spring.data_interval, spring.run_after)],
            "snapshot skips to now": datetime.now(UTC) - snapshot.run_after < timedelta(hours=2),
        }))
        """,
    )
    assert found == {"spring": ["30 00:00", "30 23:00", "31 05:00"], "snapshot skips to now": True}
