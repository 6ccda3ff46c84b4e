"""Makes Airflow's forms fit pipelines, inside the API server."""
