"""What a report says about the software and the run that made it."""

from functools import cache
from importlib.metadata import version

from ..results import Provenance, Seconds

_PACKAGES = ("torch", "transformer-lens", "transformers", "numpy")


@cache
def packages() -> dict[str, str]:
    return {name: version(name) for name in _PACKAGES}


def provenance(revision: str | None, backend: str, device: str, load: float, compute: float) -> Provenance:
    return Provenance(
        version=version("circuit-assay"),
        packages=packages(),
        model_revision=revision,
        backend=backend,
        device=device,
        seconds=Seconds(load=round(load, 2), compute=round(compute, 2)),
    )
