"""Score a graph's own prompt, and ablate its supernodes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..circuits.circuit import OUTPUT
from ..circuits.pinned_graph import Prediction
from ..errors import NotApplicable
from ..experiment.experiment import Experiment
from ..experiment.options import Option
from ..interventions import Fill
from ..levels.pinned import PinnedLevel
from ..prompts.scores import OwnScore
from ..runs import Run
from ..stats.effects import Effect
from ..units.sites import Site

if TYPE_CHECKING:
    from torch import Tensor

LOGITS = OUTPUT
FREEZE = Option("Keep every attention pattern as it is in the unpatched run, as an attribution graph assumes.")


@dataclass(frozen=True)
class _Lead:
    """The score is how far a token's logit leads another's, or the rest's together, or their mean."""

    token: int
    over: int | str

    def __call__(self, logits: "Tensor", rows: Any) -> "Tensor":
        import torch

        own, others = logits[:, self.token], torch.cat([logits[:, : self.token], logits[:, self.token + 1 :]], 1)
        if isinstance(self.over, int):
            return own - logits[:, self.over]
        return own - (others.logsumexp(1) if self.over == "rest" else logits.mean(1))


def _scored(experiment: Experiment, token: int, over: int | str) -> Experiment:
    return experiment.scored_by(OwnScore(_Lead(token, over), experiment.prompts.encoder))


def _top_token(experiment: Experiment) -> int:
    if (graph := experiment.circuit.pinned_graph) is None or graph.answer is None:
        raise NotApplicable("The graph marks no top logit. Give --answer.")
    return graph.answer


def with_answers(experiment: Experiment, answer: str | None, wrong: str | None) -> tuple[Experiment, dict[str, Any]]:
    """On a graph's own prompt, the score is made of these. Also return what a result says of them."""
    if not experiment.prompts.of_graph:
        return experiment, {}
    token = _token_of(experiment, answer) if answer else _top_token(experiment)
    other = _token_of(experiment, wrong) if wrong else None
    if token == other:
        raise NotApplicable("The answer and the wrong answer are the same token. Give two.")
    decode, odds = experiment.model.tokenizer.decode, _scored(experiment, token, "rest").clean.score.mean()
    about = {"answer": decode([token]), "wrong_answer": None if other is None else decode([other])}
    about["answer_probability"] = odds.map(lambda lead: np.exp(-np.logaddexp(0, -lead)))
    return _scored(experiment, token, "rest" if other is None else other), about


def _token_of(experiment: Experiment, text: str) -> int:
    """A word that is typed with no space before it gets one if the model finds that likelier."""
    forms = (experiment.prompts.encoder.tokens(form) for form in (text, f" {text.lstrip()}"))
    if not (tokens := [form[0] for form in forms if len(form) == 1]):
        raise NotApplicable(f"The answer {text!r} is not one token, and a graph is about the next token. Give one.")
    return max(tokens, key=lambda token: float(_scored(experiment, token, "rest").clean.score.mean()))


def check_own_prompt(text: str, experiment: Experiment) -> None:
    if not experiment.prompts.of_graph:
        raise ValueError("it is for an attribution graph's own prompt, and these prompts have their own answers.")


def sites_by_role(experiment: Experiment) -> dict[str, list[Site]]:
    level, circuit = experiment.level, experiment.circuit
    if not (circuit.pinned_graph and isinstance(level, PinnedLevel) and (pins := level.pins(circuit))):
        return {role.name: experiment.role_sites(role) for role in circuit.roles}
    return {
        role.name: [circuit.pinned_graph.site(pin) for pin in pins if pin.role == role.name] for role in circuit.roles
    }


def scaling_effect(experiment: Experiment, sites: list[Site], multiplier: float, freeze_attention: bool) -> Effect:
    return experiment.clean.scale(sites, multiplier).with_attention(freeze_attention) - experiment.clean


class Link(NamedTuple):
    """The effect of ablating one supernode on a later one, or on the logit."""

    sender: str
    receiver: str
    predicted: float
    measured: float

    def __str__(self) -> str:
        return f"{self.sender} -> {self.receiver}"


def links_of(experiment: Experiment, freeze_attention: bool) -> list[Link]:
    from ..engine.readings.pins import activations_at

    level, graph = experiment.level, experiment.circuit.pinned_graph
    if not (graph and isinstance(level, PinnedLevel) and level.pins(experiment.circuit)):
        raise NotApplicable(
            "This tests the links of an attribution graph at its pins, on its own prompt. Give the graph's file as "
            "--circuit, with no --tasks, --prompts or --positions."
        )
    if not graph.predictions:
        raise NotApplicable("The graph lacks a top logit or the pins' activations, so its links predict nothing.")
    # A graph's links lead to the logit less the mean of all logits.
    experiment, sites = _scored(experiment, _top_token(experiment), "mean"), sites_by_role(experiment)
    every, clean = tuple(map(graph.site, graph.pins)), experiment.clean
    runs = {role: clean.patch(own, Fill.ZERO).with_attention(freeze_attention) for role, own in sites.items()}

    def total(run: Run, role: str) -> float:
        (found,) = experiment.selection.read(activations_at, run.intervention, every).values
        return float(sum(own for own, pin in zip(found, graph.pins, strict=True) if pin.role == role))

    def measured(link: Prediction) -> float:
        if link.receiver == OUTPUT:
            return float(runs[link.sender] - clean)
        if not (whole := total(clean, link.receiver)):
            raise NotApplicable(f"The features of {link.receiver} do not fire.")
        return total(runs[link.sender], link.receiver) / whole - 1

    return [Link(one.sender, one.receiver, one.change, measured(one)) for one in graph.predictions]
