"""Airflow's settings in containers. This module imports no Airflow.

Airflow fills in each $NAME itself, so a deployment supplies its addresses and passwords apart from these.
"""

from loadstone.airflow_home import settings

ADMIN_PASSWORD = "LOADSTONE_ADMIN_PASSWORD"
WAREHOUSE_PASSWORD = "LOADSTONE_WAREHOUSE_PASSWORD"
DOTENV = "LOADSTONE_DOTENV"
"""The text of a .env, where the project has come without the file."""
_DATABASE = "airflow:$LOADSTONE_DATABASE_PASSWORD@$LOADSTONE_DATABASE_ADDRESS"

IN_CONTAINERS = {
    settings.DATABASE: f"postgresql+psycopg://{_DATABASE}",
    f"{settings.DATABASE}_ASYNC": f"postgresql+psycopg_async://{_DATABASE}",
    "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
    "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
}

WITH_CELERY = {
    "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
    "AIRFLOW__CELERY__BROKER_URL": "$LOADSTONE_REDIS_SCHEME://:$LOADSTONE_REDIS_PASSWORD@$LOADSTONE_REDIS_ADDRESS/0",
}
