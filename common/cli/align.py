"""`align`: one prompt's tokens beside those of its twin."""

from typing import Annotated, Any

from rich.table import Table
from typer import Option

from ..errors import InputError
from ..evaluation.keywords import settings_from, shared
from ..evaluation.running.evaluator import Evaluator
from ..experiment.inputs import read_inputs
from ..files.text import printable
from ..prompts.alignment import counterparts
from ..prompts.pairs import Example
from ..prompts.prompts import Prompts
from ..report.terminal.console import stdout
from ..report.terminal.progress import TerminalReporter
from ..settings import Topic
from .command import command_frame
from .flags import Flag

ALIGN_FLAGS = shared(Topic.MODEL, Topic.DRAW, Topic.PROMPTS, "dtype", "device")
_ROW = Option(help="Which prompt, counted from 1. [default: the first whose twin has another length, else the first]")
ROW: Flag = ("row", Annotated[int | None, _ROW], None)


def align(*, row: int | None, **flags: Any) -> None:
    """Show a prompt's tokens, each beside its labels and the token of the twin that a patch takes its value from."""
    with command_frame(), TerminalReporter() as reporter:
        inputs = read_inputs(settings := settings_from(flags, ALIGN_FLAGS))
        if len(inputs.specs) > 1:
            raise InputError("align shows one prompt. Name one task.")
        with Evaluator(settings, inputs, reporter) as evaluator:
            (experiment,) = evaluator.without_circuits.values()
        examples = (prompts := experiment.prompts).as_given
        unequal = (n for n, one in enumerate(examples, 1) if len(one.clean.tokens) != len(one.twin.tokens))
        if not 1 <= (row := next(unequal, 1) if row is None else row) <= len(examples):
            raise InputError(f"--row is {row}. Give a number from 1 to {len(examples)}.")
    example = examples[row - 1]
    stdout().print(f"Prompt {row} of {len(examples)}. {printable(example.where)}", _table(example, prompts), sep="\n")


def _table(example: Example, prompts: Prompts) -> Table:
    clean, twin = example.clean, example.twin
    table = Table("prompt", "twin", "labels", box=None, pad_edge=False, header_style="underline")
    theirs, labels = counterparts(clean, twin), ["end", *dict.fromkeys([*clean.positions, *clean.regions])]
    unused = sorted(set(range(len(twin.tokens))).difference(theirs))

    def shown(tokens: tuple[int, ...], position: int) -> str:
        return f"{position} {printable(repr(prompts.decode([tokens[position]])))}"

    for own, other in enumerate(theirs):
        while unused and unused[0] < other:
            table.add_row("", shown(twin.tokens, unused.pop(0)), "")
        noise = " + noise" if twin.noise and other in twin.noise.positions else ""
        named = ", ".join(label for label in labels if own in (clean.tokens_at(f"{label}.all") or ()))
        table.add_row(
            shown(clean.tokens, own), shown(twin.tokens, other) + noise if prompts.has_twins else "", printable(named)
        )
    return table
