"""What scripts read from the engine besides scores. It imports torch, so they import it inside their functions."""

from circuit_assay.common.engine.gradients.latents import cell_attributions as cell_attributions
from circuit_assay.common.engine.gradients.subspaces import as_safetensors as as_safetensors
from circuit_assay.common.engine.gradients.subspaces import train_directions as train_directions
from circuit_assay.common.engine.readings.direct import logit_lens as logit_lens
from circuit_assay.common.engine.readings.directions import activations as activations
from circuit_assay.common.engine.readings.latents import by_token as by_token
from circuit_assay.common.engine.readings.latents import direct_logits as direct_logits
from circuit_assay.common.engine.readings.nodes import attention as attention
from circuit_assay.common.engine.readings.nodes import last_token_streams as last_token_streams
from circuit_assay.common.engine.readings.nodes import whole_patterns as whole_patterns
