"""One claim in several models

The same claim is tested on the same prompts in each of --models, or in each of --revisions of --model. The models must
have one shape, as a base model and its fine-tune or the checkpoints of one training run do. Each gets its gap, the
share of it that is lost without the claim (necessity), and the share that the claim keeps alone (faithfulness), with
their paired differences from the first model. The value is the last model's faithfulness minus the first's.

Establishes: whether the same units carry the task in each model, and when in training they come to.

Does not establish: that they compute the same thing there, or that they beat random circuits.

Source: Prakash et al. 2024, on fine-tunes; Tigges et al. 2024, on checkpoints.
"""

from circuit_assay import main
from circuit_assay.protocols.studies.transfer.readings import in_one_model
from circuit_assay.protocols.studies.transfer.study import entries
from circuit_assay.unstable import Study

PROTOCOL = Study("transfer", __doc__, entries, model="gpt2", in_each_model=in_one_model)

if __name__ == "__main__":
    main(PROTOCOL)
