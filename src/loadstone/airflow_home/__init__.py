"""A project's .loadstone/airflow/: its settings, keys and backups. Nothing here imports Airflow."""
