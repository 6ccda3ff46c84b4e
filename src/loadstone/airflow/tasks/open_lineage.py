"""Gives a run's inputs and outputs to Airflow's OpenLineage provider. Only the provider's call imports this."""

from typing import Any

from airflow.providers.openlineage.extractors import OperatorLineage
from openlineage.client.event_v2 import InputDataset, OutputDataset
from openlineage.client.facet_v2 import output_statistics_output_dataset as statistics

from loadstone.records import RunRecord
from loadstone.report.datasets import Dataset, datasets_of
from loadstone.workspace.run import Run


def lineage_of(run: Run, record: RunRecord) -> OperatorLineage[Any, Any]:
    inputs, outputs = datasets_of(run, record)
    return OperatorLineage([InputDataset(it.namespace, it.name) for it in inputs], [*map(_output, outputs)])


def _output(dataset: Dataset) -> OutputDataset:
    counts = statistics.OutputStatisticsOutputDatasetFacet(rowCount=dataset.rows)
    return OutputDataset(dataset.namespace, dataset.name, outputFacets={"outputStatistics": counts})
