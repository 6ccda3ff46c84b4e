"""How Loadstone sets Airflow up, as environment variables. This module imports no Airflow."""

PROJECT = "LOADSTONE_PROJECT"
"""Names the project's folder, where it is not the one that holds Airflow's DAG folder."""
DATABASE = "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"
FERNET_KEY = "AIRFLOW__CORE__FERNET_KEY"
JWT_SECRET = "AIRFLOW__API_AUTH__JWT_SECRET"
API_SECRET = "AIRFLOW__API__SECRET_KEY"
PATIENCE = "AIRFLOW__SCHEDULER__SCHEDULER_HEALTH_CHECK_THRESHOLD"
"""For how many seconds a service may give no sign of life."""
UPKEEP_EVERY = "LOADSTONE_UPKEEP_EVERY"
"""The seconds from one backup and clean-up to the next."""
SQLITE_OPTION = "plugin=loadstone"
"""In a URL, it has SQLAlchemy use our dialect for SQLite. Airflow takes no other scheme than `sqlite://`."""

EVERYWHERE = {
    "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
    "AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0",
    "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "2",
    "AIRFLOW__DAG_PROCESSOR__BUNDLE_REFRESH_CHECK_INTERVAL": "1",
    "AIRFLOW__DAG_PROCESSOR__PRINT_STATS_INTERVAL": "0",
    # Between two rounds while a run goes on. With nothing due, `local_airflow/idling.py` lets it sleep on.
    "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.1",
    # Backfills come last among these, so they stand still for as long as this many other runs are waiting.
    "AIRFLOW__SCHEDULER__MAX_DAGRUNS_PER_LOOP_TO_SCHEDULE": "1000",
    "AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "30",
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "120",
    # The API server builds its API for tasks on the first request, which can take longer than the usual 5 s.
    "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "30",
    # A worker often notices its task's end only at the next heartbeat. It still bears with 15 s of failed ones.
    "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
    "AIRFLOW__WORKERS__MAX_FAILED_HEARTBEATS": "15",
    "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
}
"""What suits any deployment: a laptop, Compose or a cluster."""

ON_ONE_MACHINE = {
    "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
    "AIRFLOW__CORE__PARALLELISM": "4",
    # Airflow's own choice asks DNS for the machine's full name, which can take seconds on a laptop.
    "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
    # `up` has a file parsed as soon as it comes, changes or goes, so idle pipelines need cost nothing.
    "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "20",
    "AIRFLOW__DAG_PROCESSOR__BUNDLE_REFRESH_CHECK_INTERVAL": "10",
    "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "600",
    "AIRFLOW__API__HOST": "127.0.0.1",
    PATIENCE: "60",
    UPKEEP_EVERY: "3600",
}
"""What `loadstone up` adds."""


def with_our_dialect(url: str) -> str:
    return url if SQLITE_OPTION in url else f"{url}{'&' if '?' in url else '?'}{SQLITE_OPTION}"
