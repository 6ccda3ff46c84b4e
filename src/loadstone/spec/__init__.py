"""Pipeline files and their models. Airflow parses these again and again, so they import no data library."""
