"""A02's alignment metrics for IOI, from the built-in task and from a file of prompts with the column `counterfactual`.

uv run python benchmarks/published/ioi_as_file.py
"""

import circuit_assay
from circuit_assay.common.methods import interchange
from circuit_assay.common.prompts.scores import row_of
from circuit_assay.common.report.numbers import shown
from circuit_assay.common.tasks.sampling import Split

if __name__ == "__main__":
    task = circuit_assay.experiment(tasks="ioi", n_null=0)
    encoder = task.prompts.encoder
    # A row is about one interchange, so each metric has a file of its own.
    files = {
        "iia_variants": interchange.with_other_prompts(task),
        "das_iia": interchange.of_variables(task, ["position"], Split.MAIN, 192),
    }
    for name, cases in files.items():
        rows = []
        for case in cases.experiment.examples:
            row, base = row_of(case, encoder), row_of(task.sampler.build(case.variables), encoder)
            rows.append({key: row[key] for key in ("clean", "corrupt")} | {"counterfactual": row["answer"]})
            rows[-1] |= {key: base[key] for key in ("answer", "wrong_answer")}
            rows[-1]["positions"] = {label: at - encoder.bos for label, at in case.clean.positions.items()}
        file = circuit_assay.experiment(prompts=rows, circuit="ioi", variable="position", n_null=0)
        results = [one.measure(name) for one in (task, file)]
        print(
            f"| `{name}` |",
            " | ".join(shown(one.value, one.ci) for one in results),
            f"| {len(rows)} rows |",
            flush=True,
        )
