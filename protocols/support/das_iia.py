"""Write a learned subspace to a file."""

from pathlib import Path

from circuit_assay.common.experiment.experiment import Experiment
from circuit_assay.common.files.text import NotWritten, write_output
from circuit_assay.common.methods.alignment import AlignedSubspace


def save(experiment: Experiment, subspace: AlignedSubspace, folder: Path) -> str | None:
    """Return the path of the safetensors file, or None if it could not be written."""
    from circuit_assay.common.engine.gradients.subspaces import as_safetensors

    name = "".join(c if c.isalnum() else "_" for c in f"{experiment.name} {subspace.variable}")
    path = folder / f"{name}.safetensors"
    about = {
        "model": experiment.model.name,
        "variable": subspace.variable,
        "heads": ",".join(map(str, subspace.heads)),
    }
    try:
        write_output(path, as_safetensors(subspace.sites, about), "--save-subspaces")
    except NotWritten as error:  # The result is still worth having.
        experiment.reporter.show(f"{path} was not written.")
        experiment.reporter.broke(error)
        return None
    return str(path)
