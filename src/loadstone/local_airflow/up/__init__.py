"""`loadstone up`: Airflow's services for one project, on one machine."""
