"""How often an interval from 50 IOI prompts holds the value of the 300 that they are drawn from, in GPT-2.

uv run python benchmarks/coverage_gpt2.py

The 50 are spread over all templates, as a task's are, or else come from five of them.
"""

import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle, islice

from common.assay.scripts import find_script
from common.models.loading import load_model
from common.settings import DEFAULT_PROMPTS, Settings
from common.stats.estimates import prepare
from shared import set_up
from trials import Observation, covers, print_table

POPULATION = 300
DRAWS = {
    **dict.fromkeys(("logit_diff", "activation_patching", "cate", "misalignment", "resample_complement"), 200),
    **dict.fromkeys(("path_patching", "composition_test", "operation_specification"), 200),
    **dict.fromkeys(("eap", "atp_star"), 20),  # every bootstrap draw sorts all the model's edges
}
COLUMNS = {"all templates": None, "five templates": 5}


def observations() -> Iterator[Observation]:
    whole, rng = set_up(load_model("gpt2"), Settings(n_prompts=POPULATION)), random.Random(0)
    truths = {name: find_script(name)(whole).value for name in DRAWS}
    prepare(truths.values())
    by_template = defaultdict(list)
    for row, example in enumerate(whole.bench.examples):
        by_template[example.template].append(row)
    for name, truth in truths.items():
        for column, n_templates in COLUMNS.items():
            for _ in range(DRAWS[name]):
                chosen = rng.sample(list(by_template.values()), n_templates or len(by_template))
                sample = whole.on_rows(list(map(rng.choice, islice(cycle(chosen), DEFAULT_PROMPTS))))
                yield from ((name, column, covered) for covered in covers(find_script(name), sample, float(truth)))


if __name__ == "__main__":
    print_table(observations(), list(DRAWS), list(COLUMNS))
