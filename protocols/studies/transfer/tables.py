"""The tables of a transfer, which have a row for each model."""

from circuit_assay.unstable import MetricResult, Section, interval, number

MEASURES = ("gap", "necessity", "faithfulness")
COLUMNS = tuple(f"{name}_per_model" for name in MEASURES)


def by_model(result: MetricResult) -> list[Section]:
    """Return each model's values, and their differences from the first model's, all with 95% intervals."""

    def cells(label: str, suffix: str) -> list[str]:
        keys = (f"{name}{suffix}_per_model" for name in MEASURES)
        shown = (f"{number(result.quantities[key][label])} {interval(result.intervals[key][label])}" for key in keys)
        return [label, *map(str.rstrip, shown)]

    first, *later = accuracies = result.quantities["accuracy_per_model"]
    values = [[*cells(label, ""), "-" if own is None else f"{own:.0%}"] for label, own in accuracies.items()]
    changes = [cells(label, "_change") for label in later]
    return [
        Section("Each model", "", ("model", *MEASURES, "accuracy"), values, replaces="model"),
        Section("Paired differences", "", (f"difference from {first}", *MEASURES), changes, replaces="model"),
    ]
