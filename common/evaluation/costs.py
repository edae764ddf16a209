"""About how much each metric costs, so that cheap ones can go first."""

# Each is the cost of a metric's value for the IOI circuit, in plain forward passes of its prompts. It includes the null
# only where that is subtracted from the value. `benchmarks/verdicts_only.py costs` measures them. They
# change the order of the work, and never a result.
_PASSES = {
    "logit_diff": 0.1,
    "activation_patching": 0.4,
    "cate": 0.4,
    "mediation": 0.4,
    "mediation_v2": 0.4,
    "atp_star": 0.4,
    "misalignment": 0.8,
    "composition_test": 0.8,
    "binding_theory": 0.8,
    "iia_variants": 1.0,
    "animacy": 1.0,
    "intervention_specificity": 1.1,
    "operation_specification": 1.1,
    "corrupt_restore": 1.4,
    "path_patching": 1.4,
    "garden_path": 1.8,
    "intermediate_state_prediction": 1.9,
    "held_out_prediction": 2.0,
    "resample_complement": 2.2,
    "pse": 2.2,
    "logic_gates": 2.3,
    "das_iia": 2.7,
    "eap": 2.7,
    "counterfactual_consistency": 2.8,
    "procedure_specification": 2.8,
    "replacement_test": 4.1,
    "causal_scrubbing": 4.4,
    "sigma_ablation": 4.4,
    "multi_axis_iia": 5.2,
    "minimality_class": 6.0,
    "shapley_interactions": 6.9,
    "pairwise_synergy": 7.0,
    "priming": 11.8,
}
_UNKNOWN = 5.0


def cost_of(metric: str) -> float:
    return _PASSES.get(metric, _UNKNOWN)
