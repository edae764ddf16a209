"""Sets experiments up: draws or encodes their prompts, and checks a circuit against the model and the prompts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from ..caveat import Caveat, coded
from ..circuits.circuit import Circuit
from ..errors import InputError
from ..levels import level_for
from ..levels.level import Level
from ..levels.pinned import graph_prompt
from ..models.hub import canonical_name
from ..models.shapes import shape_of, shape_on_disk
from ..prompts.encoding import Encoder
from ..prompts.fit import check_fit
from ..prompts.noise import noised
from ..prompts.order import digest_of_texts, examples_in_seeded_order
from ..prompts.pairs import Example, Score
from ..prompts.prompts import Prompts
from ..prompts.reading.rows import encode_rows
from ..prompts.scores import OwnScore
from ..prompts.shuffling import Shuffling
from ..reporter import Reporter
from ..settings import DEFAULT_PROMPTS, Settings
from ..tasks.sampling import Sampler
from ..units.interface import Interface
from ..units.sites import label_name
from .encoders import encoder_for, model_caveats, require_no_opening
from .experiment import Experiment, Partner
from .inputs import PromptSpec

if TYPE_CHECKING:
    from ..engine.engine import Engine
    from ..models.model import Model


HOW_ALIGNED = "were aligned with it. `circuit-assay align` shows how."
_PROPOSED = "The roles were proposed by `discover`, and their names say only what it saw. Other roles may fit as well."


def require_fit(specs: Iterable[PromptSpec], settings: Settings, interface: Interface) -> None:
    """Refuse prompts that a model of this kind cannot read. Its weights need not have been loaded."""
    require_no_opening(interface, settings.bos, settings.chat)
    for spec in specs:
        _require_own_prompts(spec, interface)
        for pair in spec.pairs or ():
            check_fit(pair, interface)
        if interface.is_encoder and spec.score(settings) is Score.LOSS:
            raise InputError(f"{interface.name} is an encoder, which predicts no next token. Choose another --score.")


def _require_own_prompts(spec: PromptSpec, interface: Interface) -> None:
    if interface.is_encoder and spec.pairs is None:
        raise InputError(
            f"The prompts of {spec.name} are texts to continue, and {interface.name} is an encoder. Give --prompts."
        )


def set_up(model: "Model", spec: PromptSpec, settings: Settings, reporter: Reporter) -> Experiment:
    """Set up the first experiment on a model. It has no circuit yet."""
    from ..engine.engine import Engine

    settings = _as_implied(settings, spec)
    if model.interface.is_encoder:
        require_fit([spec], settings, model.interface)
    encoder = encoder_for(model, settings)
    for caveat in model_caveats(model, encoder):
        reporter.notice(caveat)
    if spec.graph:
        prompts, sampler = graph_prompt(spec.graph, spec.name, model, encoder), None
    else:
        prompts, sampler = _prompts(spec, encoder, settings, reporter)
    encoder.check_chat_options(generates=None)
    if prompts.score is Score.LOSS and model.n_outputs != model.vocabulary:
        raise InputError(f"The outputs of {model.name} are not its tokens, so a text has no loss. Give answers.")
    if prompts.score is Score.LOSS and encoder.layout_of(prompts.examples[0].clean):
        raise InputError("An image's tokens are not predicted, so they have no loss. Give answers, or --score kl.")
    engine = Engine.start(model, prompts, settings.backend, settings.batch_size, reporter)
    return _experiment(engine, spec, sampler, settings)


def set_up_beside(engine: "Engine", spec: PromptSpec, settings: Settings, encoder: Encoder | None = None) -> Experiment:
    """Set one up on other prompts, with the engine's model and memory, and by default with its encoder."""
    settings = _as_implied(settings, spec)
    prompts, sampler = _prompts(spec, encoder or engine.prompts.encoder, settings, engine.reporter)
    return _experiment(engine.on(prompts), spec, sampler, settings)


def _as_implied(settings: Settings, spec: PromptSpec) -> Settings:
    return replace(settings, **spec.implied) if spec.implied else settings


def partner_beside(engine: "Engine", spec: PromptSpec, settings: Settings) -> Partner:
    return Partner(spec.name, cache(lambda: set_up_beside(engine, spec, settings)))


def with_caveat(experiment: Experiment, caveat: Caveat) -> Experiment:
    """Show the caveat at once, and again with every result."""
    experiment.reporter.notice(caveat.text)
    return replace(experiment, caveats=(*experiment.caveats, caveat))


def fitted(experiment: Experiment, circuit: Circuit) -> Experiment:
    """Give the experiment this circuit at its level, and at its positions if the settings and the prompts allow."""
    experiment = checked(experiment, circuit)
    level = level_for(circuit, experiment.settings.level_asked)
    level.check_free(circuit)
    experiment = at_level(experiment, level, circuit)
    level, graph = experiment.level, experiment.graph
    circuit = level.as_tested(circuit, graph)
    if not level.claimed(circuit, graph):
        raise InputError(f"The circuit {circuit.name} claims no {level.unit}. Add one, or choose another --level.")
    proposed = [Caveat("proposed_roles", _PROPOSED)] if any(role.proposed for role in circuit.roles) else []
    for caveat in level.caveats(circuit, graph) + proposed:
        experiment = with_caveat(experiment, caveat)
    positions, missing = experiment.settings.positions, ", ".join(experiment.missing_labels(circuit.labels))
    for label in sorted(circuit.labels if positions != "all" else ()):
        lacking = [example for example in experiment.prompts.as_given if example.clean.position(label) is None]
        if 0 < len(lacking) < len(experiment.prompts.examples):
            raise InputError(
                f"{lacking[0].where} has no position {label}, and others do. Give it one, or use --positions all."
            )
    if missing and positions == "declared":
        raise InputError(f"--positions declared: not every prompt has {missing}. Add columns position:LABEL.")
    if missing and positions is None and level.needs_labels:
        raise InputError(
            f"Not every prompt has the position {missing}. Add a column position:LABEL, or --positions all."
        )
    if missing and positions is None:
        text = f"The prompts lack the claim's position labels {missing}: patching at all positions."
        experiment = with_caveat(experiment, Caveat("missing_positions", text))
    return experiment.with_circuit(circuit.everywhere() if missing or positions == "all" else circuit)


def at_level(experiment: Experiment, level: Level, circuit: Circuit) -> Experiment:
    level, engine, caveats = level.set_up(experiment.engine, circuit, experiment.settings)
    experiment = replace(experiment, level=level, engine=engine)
    for caveat in caveats:
        experiment = experiment if caveat in experiment.caveats else with_caveat(experiment, caveat)
    return experiment


def is_for(circuit: Circuit, model: str) -> bool:
    return circuit.model is None or canonical_name(circuit.model) == canonical_name(model)


def checked(experiment: Experiment, circuit: Circuit) -> Experiment:
    """Refuse a circuit that does not fit the model, and warn of one that was made for another."""
    caveat = check_circuit(circuit, experiment.model, experiment.settings)
    return with_caveat(experiment, caveat) if caveat and caveat not in experiment.caveats else experiment


def check_circuit(circuit: Circuit, model: "Model", settings: Settings) -> Caveat | None:
    """Return a warning if the circuit is another model's and --any-model lets it run."""
    if is_for(circuit, model.name):
        circuit.check_fits(model.graph, model.name)
        return None
    origin, theirs = f"The circuit {circuit.name} was made for {circuit.model}", shape_on_disk(str(circuit.model))
    if theirs not in (None, shape := shape_of(model)._replace(other_mixers=())):
        raise InputError(
            f"{origin}, which has {theirs}, and {model.name} has {shape}. --any-model is only for models of one "
            f"shape. Use --model {circuit.model}, or a circuit that was found in this model."
        )
    if not settings.any_model:
        raise InputError(
            f"{origin}, and this model is {model.name}. If it has the same shape, as a fine-tune or a copy does, add "
            f"--any-model (from Python, any_model=True) to test the same units in it. Or use --model {circuit.model}."
        )
    circuit.check_fits(model.graph, model.name)
    text = f"{origin}. Its units need not do the same in another model."
    if not (theirs or circuit.shape):
        text += f" Whether the two have one shape was not checked, since {circuit.model} is not on this machine."
    return Caveat("other_model", text)


def _prompts(
    spec: PromptSpec, encoder: Encoder, settings: Settings, reporter: Reporter
) -> tuple[Prompts, Sampler | None]:
    score = OwnScore(spec.own_score, encoder) if spec.own_score else spec.score(settings)
    _require_own_prompts(spec, encoder.interface)
    if spec.pairs is None:
        assert spec.task is not None
        sampler = Sampler(spec.task, encoder, settings.seed, skip_unequal=settings.skip_unequal)
        or_fewer = spec.is_further or not settings.n_prompts
        examples = sampler.sample(settings.n_prompts or DEFAULT_PROMPTS, or_fewer=or_fewer)
        return Prompts(spec.name, examples, score, encoder, _noticed(_aligned(examples), reporter)), sampler
    caveats: list[str] = []
    examples = encode_rows(spec.pairs, encoder, settings.skip_unequal, caveats.append)
    drawn, n_skipped = examples_in_seeded_order(examples, settings.seed), len(spec.pairs) - len(examples)
    number_of = {id(example): number for number, example in enumerate(examples, 1)}
    numbers, shuffling = [number_of[id(example)] for example in drawn], None
    twins = None if spec.pairs[0].has_twin else settings.twins
    if twins == "noise":
        drawn = noised(drawn, list(map(label_name, settings.noise_at)), settings.noise, settings.seed)
    elif twins == "shuffle":
        if settings.skip_unequal:
            raise InputError("--skip-unequal is for twins of your own, and --twins shuffle makes them. Leave it out.")
        shuffling = Shuffling(drawn, settings.seed, score.is_contrast, settings.variable)
        drawn = shuffling.twinned()
    said, digest = _noticed([*caveats, *_aligned(drawn)], reporter), digest_of_texts(drawn)
    prompts = Prompts(spec.name, drawn, score, encoder, said, n_skipped, numbers, digest, twins != "none")
    return replace(prompts, shuffling=shuffling), None


def _aligned(examples: Sequence[Example]) -> Iterator[str]:
    if count := sum(len(example.clean.tokens) != len(example.twin.tokens) for example in examples):
        yield f"{count} of the {len(examples)} prompts have a twin of another length, and {HOW_ALIGNED}"


def _noticed(caveats: Iterable[str], reporter: Reporter) -> tuple[str, ...]:
    for caveat in (said := tuple(caveats)):
        reporter.notice(caveat)
    return said


def _experiment(engine: "Engine", spec: PromptSpec, sampler: Sampler | None, settings: Settings) -> Experiment:
    prompts = engine.prompts
    caveats = *coded("model", model_caveats(engine.model, prompts.encoder)), *coded("prompts", prompts.caveats)
    experiment = Experiment(engine, settings, spec=spec, sampler=sampler, caveats=caveats)
    if not spec.chosen_score or spec.chosen_score.is_contrast:
        return experiment
    lacking = "wrong answers" if spec.chosen_score.needs_answers else "answers"
    text = f"The prompts have no {lacking}, so the score is {spec.chosen_score}."
    return with_caveat(experiment, Caveat("chosen_score", text))
