"""The pipeline rocket_launches, between tasks of your own."""

from pathlib import Path

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import dag, task

from loadstone.airflow import task_group

PROJECT = Path(__file__).parent.parent


@dag(schedule=None)
def launches_by_hand():
    make_folder = BashOperator(task_id="make_folder", bash_command="mkdir -p pictures", cwd=str(PROJECT))

    @task
    def count_pictures():
        count = len(list((PROJECT / "pictures").iterdir()))
        print(f"There are now {count} pictures.")
        return count

    make_folder >> task_group("rocket_launches") >> count_pictures()


launches_by_hand()
