"""What the benchmarks share."""

import os
import platform
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import TypeVar

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from circuit_assay import Experiment
from circuit_assay.common.api.arguments import arguments
from circuit_assay.common.api.interactive import InteractiveExperiment
from circuit_assay.common.engine.gradients.edges import edge_summary
from circuit_assay.common.evaluation.running.evaluator import Evaluator
from circuit_assay.common.evaluation.scripts import assay_flags
from circuit_assay.common.experiment.inputs import InMemory, read_inputs
from circuit_assay.common.models.model import Model
from circuit_assay.common.process import take_over_process
from circuit_assay.common.report.terminal.progress import TerminalReporter
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings

take_over_process()  # as the command does


T = TypeVar("T")


def experiment_on(model: Model, settings: Settings) -> Experiment:
    (experiment,) = Evaluator(settings, read_inputs(settings, InMemory(model)), Reporter()).experiments.values()
    return experiment


def experiment_with(model: Model, **flags: object) -> InteractiveExperiment:
    """Return what `circuit_assay.experiment` does, on a model that is already loaded."""
    settings, in_memory = arguments(model.name, None, flags, assay_flags())
    inputs = read_inputs(settings, replace(in_memory, model=model))
    with TerminalReporter() as reporter:
        return InteractiveExperiment.start(settings, inputs, reporter)


def timed(work: Callable[[], T]) -> tuple[float, T]:
    started = perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return perf_counter() - started, result


def save_with_numbers_as_words(model: transformers.PreTrainedModel, folder: str) -> None:
    words = Tokenizer(models.WordLevel({str(token or "<s>"): token for token in range(model.config.vocab_size)}, "<s>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    model.save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>").save_pretrained(folder)


def machine() -> str:
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{os.cpu_count()} cores ({platform.machine()}){gpu}, torch {torch.__version__}"


def edge_attributions(experiment: Experiment, rows: tuple[int, ...]) -> np.ndarray:
    """By prompt and edge, with the gradient in the twin's run."""
    engine = experiment.engine
    return edge_summary(engine, rows, engine.twin, np.arange(experiment.graph.n_edges)).kept[:, 0]
