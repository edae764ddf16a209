"""Run the natural-logic study."""

from functools import partial
from pathlib import Path
from typing import Annotated

from circuit_assay import Option
from circuit_assay.common.evaluation.caveats import about_few
from circuit_assay.common.evaluation.evaluate import Evaluation, attempted, filled
from circuit_assay.common.evaluation.quantities import Quantities
from circuit_assay.common.evaluation.running.cache import Entry
from circuit_assay.common.evaluation.running.evaluator import Evaluator
from circuit_assay.common.files.text import write_output
from circuit_assay.unstable import MetricResult, coded

from .effects import Changed, Predictor, Variants, draw_variants, effects
from .items import built_in_contexts, built_in_word_pairs, read_contexts, read_word_pairs
from .prompt_files import as_json_lines

DEFAULT_INPUTS = 100
CONTEXTS = Option("Your own contexts: a table with the columns context and monotonicity.")
WORD_PAIRS = Option("Your own word pairs: a table with the columns premise, hypothesis and relation.")
SAVE = Option("A folder in which each effect's interventions are saved as a file for --prompts.", kind="output_folder")

_PARTS: dict[Changed, tuple[str, str]] = {
    "context": ("context_effect", "The effect of the context, through its monotonicity and through its wording"),
    "words": ("word_pair_effect", "The effect of the word pair, through its relation and through its wording"),
}


def entries(
    evaluator: Evaluator,
    contexts: Annotated[Path | None, CONTEXTS] = None,
    word_pairs: Annotated[Path | None, WORD_PAIRS] = None,
    save_prompts: Annotated[Path | None, SAVE] = None,
) -> list[Entry]:
    settings, reporter = evaluator.settings, evaluator.reporter
    sentences = read_contexts(contexts, settings.encoding) if contexts else built_in_contexts()
    pairs = read_word_pairs(word_pairs, settings.encoding) if word_pairs else built_in_word_pairs()
    reporter.stage(f"Loading {settings.model}")
    from circuit_assay.common.models.quiet import quiet

    from .predictors import load_predictor

    with evaluator.loading(), quiet():
        model, results = load_predictor(settings, reporter), []
    for number, (part, (name, title)) in enumerate(_PARTS.items(), 1):
        reporter.stage(name)
        drawn = draw_variants(part, sentences, pairs, settings.n_prompts or DEFAULT_INPUTS, settings.seed)
        if save_prompts and drawn:
            write_output(save_prompts / f"{name}.jsonl", as_json_lines(drawn, model.question), "--save-prompts")
        blank = MetricResult(
            metric=name,
            id=f"NLI.{number}",
            model=settings.model,
            task="natural_logic",
            n_prompts=len(drawn),
            headline="flip_rate",
            title=title,
        )
        blank.warn([*coded("model", model.caveats), *about_few(len(drawn))])
        results.append(attempted(blank, partial(_measured, part, drawn, model.predict, settings.seed), reporter).result)
    return [Entry(result=result, provenance=model.provenance, bos_token=model.bos_token) for result in results]


def _measured(part: Changed, drawn: list[Variants], predict: Predictor, seed: int, result: MetricResult) -> Evaluation:
    measurement = effects(part, drawn, predict, seed)
    return filled(result, measurement, Quantities(result.headline, measurement))
