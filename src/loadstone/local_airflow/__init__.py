"""An Airflow that Loadstone starts itself: `up`, `run --airflow`, and the services in a container."""
