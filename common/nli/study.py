"""Runs the natural-logic study, from settings to a report."""

from functools import partial
from pathlib import Path
from time import perf_counter

from ..caveat import coded
from ..evaluation.caveats import about_few
from ..evaluation.evaluate import Evaluation, attempted, filled
from ..evaluation.provenance import provenance
from ..evaluation.quantities import Quantities
from ..evaluation.results import MetricResult, Report
from ..files.text import sha256_of
from ..reporter import Reporter
from ..settings import Settings
from .effects import Changed, Predictor, Variants, draw_variants, effects
from .items import built_in_contexts, built_in_word_pairs, read_contexts, read_word_pairs

DEFAULT_INPUTS = 100

_PARTS: dict[Changed, tuple[str, str]] = {
    "context": ("context_effect", "The effect of the context, through its monotonicity and through its wording"),
    "words": ("word_pair_effect", "The effect of the word pair, through its relation and through its wording"),
}


def run_study(settings: Settings, reporter: Reporter, context_file: Path | None, pair_file: Path | None) -> Report:
    contexts = read_contexts(context_file, settings.encoding) if context_file else built_in_contexts()
    pairs = read_word_pairs(pair_file, settings.encoding) if pair_file else built_in_word_pairs()
    started = perf_counter()
    reporter.stage(f"Loading {settings.model}")
    from ..models.quiet import quiet
    from .predictors import load_predictor

    with quiet():
        model, results = load_predictor(settings, reporter), []
    loaded = perf_counter()
    for number, (part, (name, title)) in enumerate(_PARTS.items(), 1):
        reporter.stage(name)
        drawn = draw_variants(part, contexts, pairs, settings.n_prompts or DEFAULT_INPUTS, settings.seed)
        blank = MetricResult(
            metric=name,
            id=f"NLI.{number}",
            model=settings.model,
            task="natural_logic",
            n_prompts=len(drawn),
            headline="flip_rate",
            title=title,
        )
        blank.warn([*coded("model", model.caveats), *about_few(len(set(drawn)))])
        results.append(attempted(blank, partial(_measured, part, drawn, model.predict, settings.seed), reporter).result)
    return Report(
        provenance=provenance(model.revision, model.backend, model.device, loaded - started, perf_counter() - loaded),
        config={"files_sha256": sha256_of(settings.files)},
        results=results,
    )


def _measured(part: Changed, drawn: list[Variants], predict: Predictor, seed: int, result: MetricResult) -> Evaluation:
    measurement = effects(part, drawn, predict, seed)
    return filled(result, measurement, Quantities(result.headline, measurement))
