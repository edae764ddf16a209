"""A paragraph that says what one review did. It mentions only what that run measured."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from circuit_assay.common.evaluation.evidence import Evidence
from circuit_assay.common.evaluation.null import SIGNIFICANT
from circuit_assay.common.evaluation.results import MetricResult, Report, ReviewResult
from circuit_assay.common.report.numbers import about_directions, listed, rows_taken
from circuit_assay.common.report.paper import Part, Reference
from circuit_assay.protocols.support.robustness.choices import Choice

from . import references

_SCORES = {
    "logit_diff": "the log-probability of the right answer minus that of the wrong one",
    "prob_diff": "the probability of the right answer minus that of the wrong one",
    "logprob": "the log-probability of the right answer",
    "prob": "the probability of the right answer",
    "loss": "the mean log-probability of the text's tokens",
    "kl": "minus the KL divergence from the model's own prediction at the scored token",
    "kl_answer": "minus the KL divergence from the model's own predictions of the answer's tokens",
}
_MEAN = "their mean over all prompts"
_DONORS = {
    "mean": "their mean over the twins",
    "zero": "zero",
    "resample": "their values on another prompt",
}


class Methods:
    """Iterating gives the paragraph's parts in order."""

    def __init__(self, report: Report, review: ReviewResult, software: Reference) -> None:
        self._report, self._config, self._software = report, report.config | report.config.get("implied", {}), software
        own = [result for result in report.results if result.task == review.task]
        self._first, self._found = own[0], {one.metric: one for one in reversed(own) if one.value is not None}
        latest = Evidence(own, later=review.further_results).latest
        self._rows = {a.name: latest(a.metric) for a in review.answers if a.value is not None and a.metric}
        self._behaviour = {one.metric: one for one in own if one.metric.startswith("behaviour_")}
        self._assumes, self._looks = review.assumes, review.planned_looks
        self._circuit: Mapping[str, Any] = report.config.get("circuits", {}).get(review.task, {})
        gap = self._found.get("task_gap")
        self._score, self._has_twins = (gap.quantities[key] if gap else None for key in ("score", "has_twins"))
        self._twin = "their values on the twin" if self._has_twins else _MEAN

    def __iter__(self) -> Iterator[Part]:
        of_prompts = self._prompts, self._measures, self._stakes, self._controls
        rest = [self._graph] if "feature_scaling" in self._found else of_prompts
        for sentences in (self._subject, *([self._responses, self._controls] if self._behaviour else rest)):
            yield from sentences()

    def _subject(self) -> Iterator[Part]:
        first, made = self._first, self._report.provenance
        count = first.units_claimed[0] if first.units_claimed else 0
        units = f"{count:,} {first.level if count > 1 else str(first.level).removesuffix('s')}"
        revision = made.model_revision or self._config.get("revision")
        model = f"{first.model} ({f'revision {revision}, ' if revision else ''}{self._config['dtype']})"
        where = "at the tokens that the claim declares" if first.positions == "declared" else "at all tokens"
        yield f"We tested a claim of {units}{about_directions(first)} in {model} with circuit-assay {made.version}"
        yield self._software
        yield f", patching {where}. "
        if sites := [one["site"] for one in self._circuit.get("directions", {}).values()]:
            yield f"The claim lies at {listed(list(dict.fromkeys(sites)))}. ".replace(
                "at stream", "in the whole residual stream"
            )
        if first.free:
            yield f"{listed(first.free)} ran without being claimed. "
        if found := first.dictionaries:
            errors = "counted as units" if found.errors == "ablate" else "kept running"
            yield f"The features are those of {listed(list(found.by_name))}, whose error terms {errors}. "

    def _graph(self) -> Iterator[Part]:
        scaling, config = self._found["feature_scaling"], self._config
        answer, wrong = (scaling.quantities[key] for key in ("answer", "wrong_answer"))
        yield "The claim came from an attribution graph"
        yield references.ATTRIBUTION_GRAPHS
        yield ", and was tested on that graph's one prompt, so there are no intervals. "
        yield f"We set its features to {config['multiplier']:g} times their values, with attention "
        yield f"{'frozen' if config['freeze_attention'] else 'free'} and the model's own MLPs running. "
        yield f"The score was the log-odds of “{answer}” against {f'“{wrong}”' if wrong else 'all other tokens'}. "
        if "links" in self._rows:
            yield "We also ablated each supernode, and compared its effects on later ones and on the top logit with "
            yield "those that the graph's links predict. "
        if nulls := [result.null for result in self._rows.values() if result.null]:
            where = "layers and tokens" if scaling.positions == "declared" else "layers"
            yield f"Each p-value compares the claim with {_span(null.n for null in nulls)} random sets of features "
            yield f"that fire about as strongly at the same {where}. "
            if "supernode_effects" in self._found:
                yield "For the features' effect, it compares the sum of the supernodes' separate effects. "
        yield f"The seed was {config['seed']}."

    def _responses(self) -> Iterator[Part]:
        config, found = self._config, self._behaviour["behaviour_gap"].quantities
        form = ", in the model's chat template" if config.get("chat") else ""
        how = f"at the temperature {config['temperature']:g}" if config["temperature"] else "greedily"
        kinds = "two kinds" if "behaviour_gap" in self._found else "one kind"
        yield f"The model answered {self._first.n_prompts} prompts of {kinds}{form}, {how} and with up to "
        yield f"{config['max_new_tokens']} new tokens. "
        if config.get("match"):
            yield f"A response scored 1 if it matched the regular expression “{config['match']}”, and otherwise 0. "
        elif "judge" in found:
            digest = f" (digest {found['judge_digest'][:12]})" if found["judge_digest"] else ""
            yield f"Each response was scored by the judge {found['judge']}{digest}. "
        if "prompts_left_out" in self._first.warning_codes:
            yield "The prompts that served to find the claim, or to choose its layer or strength, were left out. "
        if self._assumes:
            yield "We assume that the texts of this test played no part in choosing the claim. "
        if removed := self._rows.get("needed"):
            yield f"On the {removed.n_prompts} prompts that show the behaviour, the claim was "
            yield from (removed.quantities["edit"], references.REFUSAL, ". ")
        if induced := self._rows.get("steers"):
            sites = [one["added_at"] for one in self._circuit.get("directions", {}).values() if "added_at" in one]
            yield f"On the {induced.n_prompts} that do not, it was {induced.quantities['edit']}"
            yield from (f", at {listed(sites)}" if sites else "", references.STEERING, ". ")
        yield "An edit's damage is the KL divergence that it causes on eight model-written, unrelated sentences. "
        if self._first.level == "directions":
            yield "Each random direction was ablated or added as strongly as gave the claim's damage. "

    def _prompts(self) -> Iterator[Part]:
        first, config = self._found.get("task_gap", self._first), self._config
        is_of_rows = config.get("n_rows") is not None
        source = "a fixed set" if is_of_rows else f"the task {first.task}"
        source += f" ({rows_taken(config)} rows)" if rows_taken(config) else ""
        templates = f" of {first.n_templates} templates" if (first.n_templates or 0) > 1 else ""
        form = ", in the model's chat template" if config.get("chat") else ""
        start = "with" if config.get("bos") else "without"
        prompts = f"{first.n_prompts} {'distinct ' * is_of_rows}prompts"
        yield f"We {'began with' if self._looks else 'used'} {prompts}{templates} from {source}{form}, "
        yield f"{start} an added start token. "
        if "prompts_left_out" in first.warning_codes:
            yield "Prompts that share a text with those that served to find the claim were left out. "
        if self._assumes:
            yield "We assume that the texts of this test played no part in choosing the claim. "
        if config.get("twins") == "noise":
            yield f"Each had a twin with Gaussian noise of {config['noise']:g} standard deviations on some embeddings"
            yield from (references.NOISE, ". ")
        elif config.get("twins") == "shuffle":
            other = f", one with another value of {config['variable']}," if config.get("variable") else ""
            yield f"Each had another of the prompts{other} as its twin. "
        elif self._has_twins:
            yield "Each had a corrupted twin. "
        if self._score:
            other = "of the twins" if self._has_twins else f"with all {first.level} replaced by {_MEAN}"
            yield f"The score was {_SCORES.get(self._score, 'a function of our own')}. "
            yield f"The gap is its mean on the prompts minus that {other}. "

    def _measures(self) -> Iterator[Part]:
        rows, twin = self._rows, self._twin
        others = "the rest of the vector" if self._first.level == "directions" else f"all other {self._first.level}"
        if "needed" in rows:
            donor = _DONORS.get(self._config.get("ablation") or "twin", twin)
            donor = donor if self._has_twins else donor.replace("twins", "prompts")
            yield f"To test whether the claim is needed, we replaced its activations by {donor}"
            yield from (references.MEDIATION, ". ")
        if "enough" in rows:
            alike = " of the same template" if rows["enough"].n_templates else ""
            source = rows["enough"].quantities.get("resampled_from", "other prompts")
            yield f"To test whether it is enough, we resampled {others} from {source}{alike}"
            yield from (references.RESAMPLING, ". ")
        if "faithfulness" in self._found:
            yield f"Faithfulness is the share of the effect that is kept when those activations are replaced by {twin}"
            yield from (references.FAITHFULNESS, ". ")
        if specific := rows.get("specific"):
            tasks = list(specific.quantities.get("effect_per_control", ()))
            control = f"on the control task{'s' if tasks[1:] else ''} {listed(tasks)}" if tasks else ""
            text = "of model-written, unrelated sentences, both by KL divergence"
            yield f"The claim's effect was set against its effect at all tokens {control or text}. "
        if (wordings := rows.get("wordings")) and wordings.metric == "held_out_prediction":
            yield f"The claim was also run alone on {wordings.n_prompts} held-out prompts. "
        elif wordings:
            yield "The interval for other wordings comes from resampling whole templates. "
        if rival := rows.get("rival"):
            yield from _about_rival(rival)
        if "own_route" in rows:
            yield "To rule out a dormant pathway"
            yield references.ILLUSION
            yield ", we confined the patch to the principal components with 95% of the twins' differences. "
        if steers := rows.get("steers"):
            yield f"We steered by adding {steers.quantities['strength']:g} times the vector"
            yield f" ({steers.quantities['sign']})" if "sign" in steers.quantities else ""
            yield references.STEERING
            yield f", at a KL divergence of {steers.quantities['damage']:.2g} nats for each token of unrelated text. "

    def _stakes(self) -> Iterator[Part]:
        if probe := self._rows.get("readable"):
            yield f"A logistic regression for {probe.quantities['variable']} was fitted on half of the rows, "
            yield f"and tested on {probe.n_prompts} others beside a control task"
            yield from (references.CONTROL_TASK, ". The variable was then erased by LEACE", references.LEACE)
            yield ", and its controls are random erasers of the same rank. "
        if robustness := self._rows.get("choices"):
            choices = list(map(Choice.of, robustness.quantities["needed_per_choice"]))
            scores, ablations, others = (list(dict.fromkeys(filter(None, part))) for part in zip(*choices, strict=True))
            yield f"We tested needed and enough again with each of the scores {listed(scores)} and the ablations "
            yield listed(ablations) + (f", and with {listed(others)}" if others else "")
            yield from (references.SPECIFICATION_CURVE, ". ")
        if "lean" in self._rows and "spare_units" in self._found:
            yield "To test whether the claim is lean, we ranked its units on other prompts, and took out the weakest. "
        if "lean" in self._rows and "direct_path" in self._found:
            yield "For its direct effect on the logits, we held all heads and MLPs as they are on the prompt. "

    def _controls(self) -> Iterator[Part]:
        yield "Intervals are 95% bootstrap intervals over prompts"
        yield from (references.BOOTSTRAP, ". ")
        if looks := self._looks:
            yield f"A row that was unclear was measured again on twice as many prompts, up to {looks[-1]}. "
            yield "The intervals are widened, so that each look spends its new prompts' share of the error rate"
            yield from (references.ALPHA_SPENDING, ". ")
        if nulls := [result.null for result in self._rows.values() if result.null]:
            kind = "random claims of the same shape"
            if self._first.level == "directions":
                kind = "random directions with the activations' covariance"
                kind += (
                    " (for steering, each was the better of that and an evenly drawn one)"
                    if "steering" in self._found
                    else ""
                )
            counts, prompts = _span(null.n for null in nulls), _span(null.n_prompts for null in nulls)
            yield f"Each p-value compares the claim with {counts} {kind}, on {prompts} prompts"
            if self._config.get("sequential_null") and not all(null.least_p_value for null in nulls):
                yield from (", by a sequential test", references.SEQUENTIAL_NULL)
            if (joint := self._found.get("needed_and_enough")) and joint.null:
                yield ". Needed and enough share one p-value, which is for the mean of the two shares"
            yield f". An answer is yes if its interval clears the threshold and any p-value is at most {SIGNIFICANT}"
        else:
            yield "No random claims were run. An answer that needs none is yes if its interval clears the threshold"
        yield ". It is no if the interval lies on the other side, and otherwise unclear. "
        yield f"The seed was {self._config['seed']}."


def _about_rival(rival: MetricResult) -> Iterator[Part]:
    found = rival.quantities
    method, source = {
        "eap-ig": ("edge attribution patching with integrated gradients", [references.EAP_IG]),
        "das": ("distributed alignment search", [references.ALIGNMENT_SEARCH]),
        "exact": ("patching each unit", []),
    }[found["method"]]
    size = f"of {found['n_rival_units']:,} {rival.level}" if "n_rival_units" in found else "of the same rank"
    yield f"A rival {size} was found on {found['n_search_prompts']} prompts by {method}"
    yield from source
    where = ", both at all tokens" if rival.positions == "all" else ""
    yield f", and compared with the claim on {rival.n_prompts} others{where}. "


def _span(counts: Iterable[int]) -> str:
    low, *others = sorted(set(counts))
    return f"{low} to {others[-1]}" if others else str(low)
