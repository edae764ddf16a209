"""Test a claimed transformer circuit by intervention. The names in `__all__` are the whole public interface."""

import os

# This file is the package's `__init__`, and the folders and scripts beside it are its modules, in a checkout as in a
# wheel. So `common` is only ever imported as `circuit_assay.common`, and a user's own `common` stays theirs.
__path__ = [os.path.dirname(os.path.abspath(__file__))]  # noqa: PTH100, PTH120

from circuit_assay.common.api.functions import discover, experiment, review, run, show
from circuit_assay.common.api.result import Result
from circuit_assay.common.api.review import Review
from circuit_assay.common.cli.main import main
from circuit_assay.common.errors import NotApplicable
from circuit_assay.common.evaluation.metric import Null, Protocol, above, at_least, below, metric, shown_as
from circuit_assay.common.evaluation.scripts import load_metric
from circuit_assay.common.experiment.experiment import Experiment
from circuit_assay.common.experiment.measurement import Grid, Measurement, Table
from circuit_assay.common.experiment.options import Option
from circuit_assay.common.interventions import Fill
from circuit_assay.common.stats.effects import Effect
from circuit_assay.common.stats.estimates import Estimate, across
from circuit_assay.common.units.sites import Site
from circuit_assay.protocols.studies.transfer.api import transfer

__all__ = [
    "Effect",
    "Estimate",
    "Experiment",
    "Fill",
    "Grid",
    "Measurement",
    "NotApplicable",
    "Null",
    "Option",
    "Protocol",
    "Result",
    "Review",
    "Site",
    "Table",
    "above",
    "across",
    "at_least",
    "below",
    "discover",
    "experiment",
    "load_metric",
    "main",
    "metric",
    "review",
    "run",
    "show",
    "shown_as",
    "transfer",
]

if __name__ == "__main__":
    main()
