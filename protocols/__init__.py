"""One script per protocol: a threshold table over metric functions."""

NUMBERED = ("05_mediation", "05_mediation_v2", "24_pse", "G2b_atp_star", "63_cross_task_overlap")  # in the root folder

# These scripts are also commands of their own. Each has its line in the help, and the flags that its arguments fill.
COMMANDS = {
    "review": ("Answer a reviewer's questions: is the claim needed, is it enough, and where does it break?", ()),
    "transfer": (
        "Test one claim in several models of one shape, such as a fine-tune and its base, or checkpoints.",
        (),
    ),
    "compare": ("Set two circuits side by side: their overlap, and their faithfulness.", ("--circuit", "--against")),
    "rival": ("Set a claim against what a search of the same size finds.", ()),
    "audit": ("Run the review, the nine protocols, the hypothesis tests, `diagnose` and the single metrics.", ()),
}
