"""How often an interval from 50 IOI prompts holds the value of the 300 that they are drawn from, in GPT-2.

uv run python benchmarks/calibration/coverage_gpt2.py [METRIC ...]

The 50 are spread over all templates, as a task's are, or else come from five of them.
"""

import random
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle, islice, product

from benchmarks.shared import experiment_on
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.settings import DEFAULT_PROMPTS, Settings
from circuit_assay.common.stats.estimates import prepare
from testbed.trials import Observation, covers, print_table

POPULATION = 300
PRUNED = "minimality_class"  # every sample needs runs of its own, so it gets few, and only in the first column
DRAWS = {
    **dict.fromkeys(("logit_diff", "activation_patching", "cate", "misalignment", "resample_complement"), 200),
    **dict.fromkeys(("path_patching", "composition_test", "operation_specification"), 200),
    **dict.fromkeys(("eap", "atp_star"), 20),  # every bootstrap draw sorts all the model's edges
    **dict.fromkeys(("logic_gates", "procedure_specification"), 200),
    PRUNED: 20,
}
COLUMNS = {"all templates": None, "five templates": 5}
WORDINGS = "five templates, the interval for other wordings"


def observations(names: Sequence[str]) -> Iterator[Observation]:
    whole, rng = experiment_on(load_model("gpt2"), Settings(n_prompts=POPULATION)), random.Random(0)
    truths = {name: find_script(name)(whole).value for name in names}
    # What is scored on half the prompts is run on all, so that the samples find their scores there.
    halves = [half.selection for half in whole.halves()]
    shared = (truth for name, truth in truths.items() if name != PRUNED)
    whole.selection.prepare([run for truth in shared for selection, run in truth.needs if selection in halves])
    prepare(truths.values())
    by_template = defaultdict(list)
    for row, example in enumerate(whole.examples):
        by_template[example.template].append(row)
    for name, (column, n_templates) in product(DRAWS, COLUMNS.items()):
        for _ in range(0 if name == PRUNED and n_templates else DRAWS[name]):
            chosen = rng.sample(list(by_template.values()), n_templates or len(by_template))
            rows = list(map(rng.choice, islice(cycle(chosen), DEFAULT_PROMPTS)))
            if name in truths:  # the others' samples are drawn too, so that a metric gets the same ones alone
                sample = find_script(name), whole.on_rows(rows), float(truths[name])
                yield from ((name, column, covered) for covered in covers(*sample))
                if n_templates:
                    yield from ((name, WORDINGS, covered) for covered in covers(*sample, n_templates))


if __name__ == "__main__":
    chosen = sys.argv[1:] or list(DRAWS)
    print_table(observations(chosen), chosen, [*COLUMNS, WORDINGS])
