"""What compose.yaml and the stack name as each service's command."""

import sys

from loadstone.local_airflow.container.main import main

main(*sys.argv[1:])
