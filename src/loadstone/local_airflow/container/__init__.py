"""Airflow's services for one project, each in a container."""
