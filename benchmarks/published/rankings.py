"""EAP-IG and EAP on GPT-2: their curves on IOI and, given EAP-IG's greater-than prompts, its notebook's figures.

uv run python benchmarks/published/rankings.py [GREATER-THAN PROMPTS]
"""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

import circuit_assay

SIZE = 200

if __name__ == "__main__":
    gpt2 = {"model": AutoModelForCausalLM.from_pretrained("gpt2"), "tokenizer": AutoTokenizer.from_pretrained("gpt2")}
    for method, at in (("eap-ig", None), ("eap", "corrupt"), ("eap", "clean")):
        search = {"level": "edges", "method": method, "size": SIZE, "gradient_at": at}
        print(method, at or "")
        if sys.argv[1:]:
            task = gpt2 | {"tasks": "greater_than", "prompts": sys.argv[1]}
            circuit = circuit_assay.discover(**task, **search)
            experiment = circuit_assay.experiment(**task, circuit=circuit)
            scores = (float(run.score.mean()) for run in (experiment.alone(experiment.sites()), experiment.clean))
            print(f"{len(circuit['edges'])} edges score {{:.3f}}, and the model {{:.3f}}".format(*scores))
        else:
            circuit = circuit_assay.discover(**gpt2, **search)
            circuit_assay.show(circuit_assay.run("faithfulness_curve", **gpt2, circuit=circuit))
