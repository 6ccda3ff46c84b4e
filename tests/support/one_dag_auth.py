"""An auth manager for Airflow in which each user but the admin may see only the DAG of their own name."""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class OneDagEach(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **asked):
        is_own = user.username == "admin" or details is None or details.id in (None, user.username)
        return is_own and super().is_authorized_dag(user=user, details=details, **asked)
