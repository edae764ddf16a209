"""The works that the paragraph on the methods may cite."""

from circuit_assay.common.report.paper import Reference


def _work(key: str, authors: str, year: int, title: str, **where: str) -> Reference:
    names = authors.split("; ")
    surnames = [name.partition(",")[0] for name in names]
    label = " and ".join(surnames) if len(names) < 3 else f"{surnames[0]} et al."
    fields = {"author": " and ".join(names), "title": title, "year": str(year), **where}
    return Reference(key, f"{label} {year}", "article", fields)


MEDIATION = _work(
    "vig2020investigating",
    "Vig, Jesse; Gehrmann, Sebastian; Belinkov, Yonatan; Qian, Sharon; Nevo, Daniel; Singer, Yaron; Shieber, Stuart",
    2020,
    "Investigating gender bias in language models using causal mediation analysis",
    journal="Advances in Neural Information Processing Systems",
    volume="33",
    pages="12388--12401",
)
RESAMPLING = _work(
    "chan2022causal",
    r"Chan, Lawrence; Garriga-Alonso, Adri{\`a}; Goldowsky-Dill, Nicholas; Greenblatt, Ryan; Nitishinskaya, Jenny; "
    "Radhakrishnan, Ansh; Shlegeris, Buck; Thomas, Nate",
    2022,
    "Causal scrubbing, a method for rigorously testing interpretability hypotheses",
    journal="AI Alignment Forum",
)
FAITHFULNESS = _work(
    "wang2022interpretability",
    "Wang, Kevin; Variengien, Alexandre; Conmy, Arthur; Shlegeris, Buck; Steinhardt, Jacob",
    2022,
    "Interpretability in the wild: a circuit for indirect object identification in {GPT}-2 small",
    journal="arXiv:2211.00593",
)
EAP_IG = _work(
    "hanna2024faith",
    "Hanna, Michael; Pezzelle, Sandro; Belinkov, Yonatan",
    2024,
    "Have faith in faithfulness: going beyond circuit overlap when finding model mechanisms",
    journal="arXiv:2403.17806",
)
ALIGNMENT_SEARCH = _work(
    "geiger2023finding",
    "Geiger, Atticus; Wu, Zhengxuan; Potts, Christopher; Icard, Thomas; Goodman, Noah",
    2023,
    "Finding alignments between interpretable causal variables and distributed neural representations",
    journal="arXiv:2303.02536",
)
ILLUSION = _work(
    "makelov2023subspace",
    "Makelov, Aleksandar; Lange, Georg; Nanda, Neel",
    2023,
    "Is this the subspace you are looking for? {A}n interpretability illusion for subspace activation patching",
    journal="arXiv:2311.17030",
)
STEERING = _work(
    "turner2023steering",
    "Turner, Alexander Matt; Thiergart, Lisa; Leech, Gavin; Udell, David; Vazquez, Juan J.; Mini, Ulisse; "
    "MacDiarmid, Monte",
    2023,
    "Steering language models with activation engineering",
    journal="arXiv:2308.10248",
)
REFUSAL = _work(
    "arditi2024refusal",
    "Arditi, Andy; Obeso, Oscar; Syed, Aaquib; Paleka, Daniel; Panickssery, Nina; Gurnee, Wes; Nanda, Neel",
    2024,
    "Refusal in language models is mediated by a single direction",
    journal="arXiv:2406.11717",
)
CONTROL_TASK = _work(
    "hewitt2019designing",
    "Hewitt, John; Liang, Percy",
    2019,
    "Designing and interpreting probes with control tasks",
    journal="arXiv:1909.03368",
)
LEACE = _work(
    "belrose2023leace",
    "Belrose, Nora; Schneider-Joseph, David; Ravfogel, Shauli; Cotterell, Ryan; Raff, Edward; Biderman, Stella",
    2023,
    "{LEACE}: perfect linear concept erasure in closed form",
    journal="arXiv:2306.03819",
)
NOISE = _work(
    "meng2022locating",
    "Meng, Kevin; Bau, David; Andonian, Alex; Belinkov, Yonatan",
    2022,
    "Locating and editing factual associations in {GPT}",
    journal="Advances in Neural Information Processing Systems",
)
BOOTSTRAP = _work(
    "hesterberg2015teachers",
    "Hesterberg, Tim C.",
    2015,
    "What teachers should know about the bootstrap: resampling in the undergraduate statistics curriculum",
    journal="The American Statistician",
    volume="69",
    number="4",
    pages="371--386",
)
SEQUENTIAL_NULL = _work(
    "besag1991sequential",
    "Besag, Julian; Clifford, Peter",
    1991,
    "Sequential {M}onte {C}arlo p-values",
    journal="Biometrika",
    volume="78",
    number="2",
    pages="301--304",
)
ALPHA_SPENDING = _work(
    "lan1983discrete",
    "Lan, K. K. Gordon; DeMets, David L.",
    1983,
    "Discrete sequential boundaries for clinical trials",
    journal="Biometrika",
    volume="70",
    number="3",
    pages="659--663",
)
SPECIFICATION_CURVE = _work(
    "simonsohn2020specification",
    "Simonsohn, Uri; Simmons, Joseph P.; Nelson, Leif D.",
    2020,
    "Specification curve analysis",
    journal="Nature Human Behaviour",
    volume="4",
    pages="1208--1214",
)
ATTRIBUTION_GRAPHS = _work(
    "ameisen2025circuit",
    "Ameisen, Emmanuel; Lindsey, Jack; Pearce, Adam; others",
    2025,
    "Circuit tracing: revealing computational graphs in language models",
    journal="Transformer Circuits Thread",
)
