"""Make a model predict entailment. A classifier uses its own labels, and a causal model is given a prompt."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from circuit_assay import Experiment
from circuit_assay.common.engine.engine import Engine
from circuit_assay.common.errors import InputError, ModelNotLoaded, NonFinite
from circuit_assay.common.evaluation.results import Provenance
from circuit_assay.common.evaluation.running.reports import provenance
from circuit_assay.common.experiment.encoders import encoder_for, model_caveats
from circuit_assay.common.models.checkpoints import complete, located
from circuit_assay.common.models.hub import commit_of, official_name
from circuit_assay.common.models.loading import choose_device, load_model, loading_errors
from circuit_assay.common.prompts.pairs import Pair, Score
from circuit_assay.common.prompts.prompts import Prompts
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings
from circuit_assay.common.units.interface import interface_of, is_of_an_encoder

from .effects import Predictor
from .items import Input
from .prompt_files import Question

_BATCH = 32
# The two examples show the format, one with each answer, and use no monotonicity reasoning.
_PROMPT = (
    "Fact: The door is open.\nQuestion: Does it follow that: The door is open.\nAnswer: Yes\n\n"
    "Fact: It is raining.\nQuestion: Does it follow that: The train is late.\nAnswer: No\n\n"
    "Fact: {}\nQuestion: Does it follow that: {}\nAnswer:"
)
_PROMPTED = Question(lambda *sentences: [_PROMPT.format(*sentences)], ("Yes",), ("No",))


@dataclass(frozen=True)
class Loaded:
    """A predictor, and what a report says of its model."""

    predict: Predictor
    question: Question
    provenance: Provenance
    caveats: list[str]
    bos_token: str | None = None


def load_predictor(settings: Settings, reporter: Reporter) -> Loaded:
    name = official_name(settings.model)
    with loading_errors(settings.model, settings.revision), located(name, settings.revision) as checkpoint:
        config = AutoConfig.from_pretrained(checkpoint.base, revision=checkpoint.revision, trust_remote_code=False)
    if not any(kind.endswith("ForSequenceClassification") for kind in config.architectures or ()):
        if interface_of(name, config.to_dict()).is_encoder:
            raise InputError(f"{name} neither classifies texts nor answers a prompt. Choose an NLI classifier.")
        return _on_engine(_PROMPTED, Score.LOGIT_DIFF, settings, reporter)
    entailment, labels = entailment_label(config.id2label, name), config.id2label
    others = tuple(label for number, label in labels.items() if number != entailment)
    question = Question(lambda *sentences: sentences, (labels[entailment],), others)
    if is_of_an_encoder(config.to_dict()):
        with suppress(ModelNotLoaded):  # one that cannot be patched, as if it is quantized, can still predict
            return _on_engine(question, Score.MARGIN, settings, reporter)
    return _classifier(name, entailment, question, settings, reporter)


def entailment_label(labels: dict[int, str], name: str) -> int:
    found = [index for index, label in labels.items() if label.casefold().startswith("entail")]
    if len(found) != 1:
        raise InputError(f"{name} has the labels {', '.join(labels.values())}. Name one 'entailment' in its config.")
    return found[0]


def _classifier(name: str, entailment: int, question: Question, settings: Settings, reporter: Reporter) -> Loaded:
    """Serve a classifier in which no claim can be tested, such as BART, by its own forward pass."""
    device = choose_device(settings.device)
    with loading_errors(settings.model, settings.revision), located(name, settings.revision) as checkpoint:
        source = {"revision": checkpoint.revision, "trust_remote_code": False}
        tokenizer: Any = AutoTokenizer.from_pretrained(checkpoint.tokenizer or checkpoint.base, **source)
        model, caveats = complete(AutoModelForSequenceClassification, checkpoint, dtype=settings.dtype)
        model.to(device)

    @torch.no_grad()
    def predict(inputs: Sequence[Input]) -> list[bool]:
        ordered, size = sorted(inputs, key=lambda item: len("".join(item.sentences))), settings.batch_size or _BATCH
        answers: dict[Input, bool] = {}
        done = reporter.progress()
        for batch in (ordered[start : start + size] for start in range(0, len(ordered), size)):
            premises, hypotheses = map(list, zip(*(item.sentences for item in batch), strict=True))
            tokens = tokenizer(premises, hypotheses, padding=True, padding_side="right", return_tensors="pt")
            logits = model(**tokens.to(device)).logits
            if not logits.isfinite().all():
                raise NonFinite
            answers.update(zip(batch, (logits.argmax(-1) == entailment).tolist(), strict=True))
            done(len(batch) / len(ordered))
        return [answers[item] for item in inputs]

    return Loaded(
        predict, question, provenance(commit_of(name, settings.revision), "transformers", str(device)), caveats
    )


def _on_engine(question: Question, score: Score, settings: Settings, reporter: Reporter) -> Loaded:
    """The score is above 0 where the model answers that an input is entailed."""
    model = load_model(settings.model, revision=settings.revision, dtype=settings.dtype, device=settings.device)
    encoder = encoder_for(model, settings)
    for caveat in (caveats := model_caveats(model, encoder)):
        reporter.notice(caveat)

    def prompts_of(texts: Iterable[Sequence[str]]) -> Prompts:
        pairs = (
            Pair(one, one, question.entailed, question.others, second_texts=(*more, *more)) for one, *more in texts
        )
        return Prompts("nli", list(map(encoder.encode, pairs)), score, encoder)

    first = Engine.start(model, prompts_of([["Answer:"]]), settings.backend, settings.batch_size, reporter)

    def predict(inputs: Sequence[Input]) -> list[bool]:
        engine = first.on(prompts_of(question.texts(*item.sentences) for item in inputs))
        return list(Experiment(engine, settings).clean.score.positive.values)

    about = provenance(model.revision, first.backend.name, str(model.device))
    return Loaded(predict, question, about, caveats, encoder.bos_token)
