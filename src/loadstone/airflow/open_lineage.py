"""Gives a run's inputs and outputs to Airflow's OpenLineage provider. Only the provider's call imports this."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.providers.openlineage.extractors import OperatorLineage
from openlineage.client.event_v2 import InputDataset, OutputDataset
from openlineage.client.facet_v2 import output_statistics_output_dataset as statistics

if TYPE_CHECKING:
    from loadstone.report.datasets import Dataset


def lineage_of(inputs: Sequence["Dataset"], outputs: Sequence["Dataset"]) -> OperatorLineage[Any, Any]:
    return OperatorLineage([InputDataset(it.namespace, it.name) for it in inputs], [*map(_output, outputs)])


def _output(dataset: "Dataset") -> OutputDataset:
    counts = statistics.OutputStatisticsOutputDatasetFacet(rowCount=dataset.rows)
    return OutputDataset(dataset.namespace, dataset.name, outputFacets={"outputStatistics": counts})
