"""Generation and the hooks back end, beside plain hooks on the Hugging Face model in the same run.

uv run python benchmarks/plain_loops.py [controls] [metric] [long] [generate] [gpt2] [hybrid] [--same-library]

Loading is excluded. Each side is warmed up on other prompts, and ours is timed before and after the loop. With
--same-library, ours multiplies as torch does by default, also on a CPU where its other library is faster.
"""

import sys
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers as hf

import circuit_assay as ca
from benchmarks.shared import experiment_with, machine, timed
from circuit_assay.common.circuits.files import published
from circuit_assay.common.models.compute import products
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.models.quiet import quiet
from circuit_assay.protocols.support.behaviour.edits import Treatment
from circuit_assay.protocols.support.unrelated_text import unrelated_text
from testbed import ROOT

CHAT, LAYER, N_CONTROLS = "HuggingFaceTB/SmolLM2-135M-Instruct", 14, 19
N_STEPS = 4  # in which a control's damage is matched
REQUESTS = (ROOT / "examples" / "prose.txt").read_text().splitlines()


def report(title: str, ours: Callable[[int], tuple[float, object]], plain: Callable[[], object]) -> tuple:
    """`ours` takes a number that chooses its prompts, and times itself. The loop has the prompts of the number 0."""
    ours(1)
    (before, found), (loop, expected) = ours(0), timed(plain)
    seconds = (before + ours(0)[0]) / 2
    print(f"{title}: {seconds:.1f} s against {loop:.1f} s, {loop / seconds:.1f}x", end=", ")
    return found, expected


def responses(
    n_controls: int,
    backend: str,
    is_whole_metric: bool = False,
    n_prompts: int = 12,
    n_tokens: int = 16,
    system: str | None = None,
) -> None:
    """Both sides are given the controls, unless the whole metric is timed. Then the loop measures their damage too."""
    model, tokenizer = (
        hf.AutoModelForCausalLM.from_pretrained(CHAT, dtype=torch.float32),
        hf.AutoTokenizer.from_pretrained(CHAT),
    )
    vector = 10 * torch.randn(model.config.hidden_size, generator=torch.Generator().manual_seed(0))
    claim = {"directions": {"v": {"values": vector.tolist(), "site": f"blocks.{LAYER}.hook_resid_pre"}}}
    loaded = load_model(CHAT)

    def set_up(number: int) -> ca.Experiment:
        prompts = REQUESTS[number * n_prompts :][:n_prompts]
        return experiment_with(
            loaded, prompts=prompts, circuit=claim, chat=True, system=system, twins="none", backend=backend
        )

    edits = [edit := Treatment(first := set_up(0), None), *(edit.controls(range(n_controls)) if n_controls else ())]

    def ours(number: int) -> tuple[float, object]:
        on = set_up(number)
        if is_whole_metric:
            measure = partial(
                on.measure, "responses", strength=1, match=" the ", max_new_tokens=n_tokens, n_null=n_controls
            )
            seconds, result = timed(measure)
            return seconds, [list(result.quantities["patched_responses"].values())]
        runs = [on.clean.add([ca.Site(site.unit) for site in one.sites], one.size) for one in edits]
        seconds, _ = timed(lambda: runs[0].responses(n_tokens, 0, runs))
        return seconds, [run.generate(n_tokens) for run in runs]

    opening = [{"role": "system", "content": system}] if system else []
    chats = [[*opening, {"role": "user", "content": text}] for text in REQUESTS[:n_prompts]]
    how = {"padding": True, "tokenizer_kwargs": {"padding_side": "left"}, "return_tensors": "pt"}
    given = tokenizer.apply_chat_template(chats, add_generation_prompt=True, **how)
    sentences = torch.tensor([own[:14] for own in unrelated_text(first.engine)])

    @torch.no_grad()
    def steered(edit: Treatment, size: float) -> list[str]:
        shift = size * torch.tensor(edit.sites[0].unit.subspace.rows[0]).float()
        with model.model.layers[LAYER].register_forward_pre_hook(lambda _, args: (args[0] + shift, *args[1:])):
            for _ in range(N_STEPS if is_whole_metric and edit is not edits[0] else 0):
                model(sentences, logits_to_keep=7).logits.log_softmax(-1)
            whole = model.generate(**given, max_new_tokens=n_tokens, do_sample=False)
        return tokenizer.batch_decode(whole[:, given.input_ids.shape[1] :], skip_special_tokens=True)

    def plain() -> list[list[str]]:
        return [steered(one, one.size) for one in edits] + [steered(edit, 0)] * is_whole_metric

    steered(edit, 0)
    title = f"{'responses' if is_whole_metric else 'generation'}, {n_controls} controls, {backend}"
    title += f", {n_prompts} prompts of up to {given.input_ids.shape[1]} tokens"
    found, expected = report(title, ours, plain)
    same = [
        own == other for one, two in zip(found, expected, strict=False) for own, other in zip(one, two, strict=True)
    ]
    print(f"{sum(same)} of {len(same)} texts the same")


def patching(
    name: str, heads: list[tuple[int, int]], projection: Callable[[hf.PreTrainedModel, int], torch.nn.Module]
) -> None:
    model, claim = hf.AutoModelForCausalLM.from_pretrained(name), [f"L{layer}H{head}" for layer, head in heads]
    flags = {"tasks": "ioi", "circuit": claim, "n_prompts": 16, "backend": "hooks"}
    first = experiment_with(load_model(name), **flags)

    def ours(number: int) -> tuple[float, object]:
        on = experiment_with(first.model, seed=first.settings.seed + number, **flags)
        runs = [on.clean, *(on.clean.patch([ca.Site(head)], on.twin) for head in claim)]
        return timed(
            lambda: np.array([np.mean(own) for own in on.engine.scores([run.intervention for run in runs], on.rows)])
        )

    batch = first.engine.batch(first.rows)
    clean, twin = batch.tokens(first.engine.clean), batch.tokens(first.engine.twin)
    answers = torch.tensor([(one.answers[0][0], one.wrong_answers[0][0]) for one in first.examples])

    def score(tokens: torch.Tensor) -> float:
        logits = model(tokens, use_cache=False).logits[range(len(tokens)), batch.ends].gather(1, answers)
        return float((logits[:, 0] - logits[:, 1]).mean())

    @torch.no_grad()
    def plain() -> np.ndarray:
        kept, modules = {}, {projection(model, layer) for layer, _ in heads}
        hooks = [one.register_forward_pre_hook(lambda own, args: kept.update({own: args[0]})) for one in modules]
        score(twin)
        for hook in hooks:
            hook.remove()
        found = [score(clean)]
        for layer, head in heads:

            def patch(module: torch.nn.Module, args: tuple, head: int = head) -> torch.Tensor:
                own = args[0].clone()
                own[..., 64 * head : 64 * (head + 1)] = kept[module][..., 64 * head : 64 * (head + 1)]
                return own

            with projection(model, layer).register_forward_pre_hook(patch):
                found.append(score(clean))
        return np.array(found)

    with torch.no_grad():
        score(twin)
    found, expected = report(f"{len(heads)} heads in {model.config.model_type}, hooks", ours, plain)
    print(f"differing by {abs(found - expected).max():.0e}")


def hybrid(heads: list[tuple[int, int]]) -> None:
    """A random Qwen3.5 of 12 layers, three quarters of them recurrent, with GPT-2's tokenizer."""
    sizes = {"hidden_size": 640, "intermediate_size": 2048, "num_hidden_layers": 12, "vocab_size": 50257}
    sizes |= {
        "num_attention_heads": 12,
        "num_key_value_heads": 4,
        "linear_num_key_heads": 6,
        "linear_num_value_heads": 12,
    }
    sizes |= dict.fromkeys(("head_dim", "linear_key_head_dim", "linear_value_head_dim"), 64)
    torch.manual_seed(0)
    model = hf.AutoModelForCausalLM.from_config(
        hf.AutoConfig.for_model("qwen3_5_text", **sizes, tie_word_embeddings=True)
    )

    def projection(model: hf.PreTrainedModel, layer: int) -> torch.nn.Module:
        block = model.model.layers[layer]
        return block.self_attn.o_proj if hasattr(block, "self_attn") else block.linear_attn.out_proj

    with TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        hf.AutoTokenizer.from_pretrained("gpt2").save_pretrained(folder)
        print(f"{model.num_parameters() / 1e6:.0f}M parameters", end=", ")
        patching(folder, heads, projection)


if __name__ == "__main__":
    ioi = [(node.layer, node.head) for node in published("ioi").heads]
    work = {
        "controls": partial(responses, N_CONTROLS, "fast"),
        "metric": partial(responses, N_CONTROLS, "fast", True),
        "long": partial(responses, 1, "fast", n_prompts=40, n_tokens=48, system=" ".join(REQUESTS[-20:])),
        "generate": partial(responses, 0, "hooks"),
        "gpt2": partial(patching, "gpt2", ioi, lambda model, layer: model.transformer.h[layer].attn.c_proj),
        "hybrid": partial(hybrid, ioi),
    }
    products.PREFER_ONEDNN &= "--same-library" not in sys.argv
    print(machine())
    with quiet():
        for name in [word for word in sys.argv[1:] if word != "--same-library"] or work:
            work[name]()
