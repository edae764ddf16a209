"""The files that hold directions, and the claims that name them."""

import json
import pickle
from argparse import Namespace
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import circuit_assay
from circuit_assay.common.errors import InputError
from circuit_assay.common.files import arrays
from circuit_assay.common.files.array_files import read_arrays
from circuit_assay.common.levels.vectors import directions_of
from circuit_assay.common.units.directions import SiteName, VectorSource
from testbed import planted

STREAM = "blocks.1.hook_resid_pre"
TRUE, WRONG = (planted.directions().vector(name) for name in ("a", "g3"))


def as_repeng(path, by_layer):
    writer = gguf.GGUFWriter(path, "controlvector")
    for layer, vector in by_layer.items():
        writer.add_tensor(f"direction.{layer}", vector.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def as_json(path, content):
    Path(path).write_text(json.dumps(content))


def as_tensor(path, array):
    torch.save(torch.tensor(np.array(array)), path)


@pytest.fixture
def run(cli, plant_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    as_json("p.json", planted.varied_rows(12, 0))
    shared = "--model", plant_folder(planted.directions), "--prompts", "p.json", "--dtype", "float64", "--n-null", 0

    def call(*words):
        status, out, err = cli("run", "mediation_v2", *shared, *words, "--json")
        return " ".join(err.split()) if status else json.loads(out)["results"][0]["value"]

    return call


@pytest.mark.parametrize(
    ("name", "save", "key"),
    [
        ("v.npy", lambda path: np.save(path, -3 * TRUE), None),
        ("v.npz", lambda path: np.savez(path, wrong=WRONG, right=TRUE), "right"),
        ("V.JSON", lambda path: as_json(path, TRUE.tolist()), None),
        ("v.json", lambda path: as_json(path, {"note": "mine", "layer": 1, "vector": [TRUE.tolist()]}), None),
        (
            "v.pt",
            lambda path: torch.save(torch.tensor(TRUE, dtype=torch.bfloat16)[:, None].requires_grad_(), path),
            None,
        ),
        ("v.pt", lambda path: torch.save({0: torch.tensor(WRONG), 1: torch.tensor(TRUE)}, path), None),
        ("v.pt", lambda path: as_tensor(path, [[WRONG, WRONG], [WRONG, TRUE]]), "-1,1"),
        ("v.bin", lambda path: torch.save({"turn": torch.tensor(TRUE)[:, None], "bias": torch.ones(1)}, path), "turn"),
        ("v.safetensors", lambda path: save_file({"v": torch.tensor(TRUE).bfloat16()}, path), None),
        ("v.gguf", lambda path: as_repeng(path, {0: WRONG, 1: TRUE}), None),
        ("v.gguf", lambda path: as_repeng(path, {0: TRUE, 1: WRONG}), "direction.0"),
    ],
)
def test_each_form_gives_the_planted_effect(run, name, save, key):
    save(name)
    value = run("--vector", name, "--site", STREAM.upper(), "--at", "End", *(["--vector-key", key] if key else []))
    assert value == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        (TRUE[:-1], [], f"for {STREAM}, has vectors of 95 numbers, and the model has 96"),
        (0 * TRUE, [], "vector of zeros"),
        (TRUE * np.nan, [], "NaN"),
        ([TRUE, WRONG, 2 * TRUE - WRONG, TRUE + WRONG], [], "depend on each other"),
        ([TRUE, WRONG], [], "may hold a vector for each"),
        ([TRUE, WRONG], ["--vector-key", "2"], "outside it"),
        (TRUE, ["--site", "6"], "is not a site"),
        (TRUE, ["--site", "blocks.2.hook_resid_pre"], "has no site"),
        (TRUE, ["--at", "verb"], "Not every prompt has the position verb"),
        (TRUE, ["--heads", "L0H0"], "Give one claim"),
        (TRUE, ["--level", "heads"], "is for claims of directions"),
        (TRUE, ["--out", "v.pt"], "overwrite"),
    ],
)
def test_bad_input_is_named(run, content, words, message):
    as_tensor("v.pt", content)
    assert message in run("--vector", "v.pt", "--site", STREAM, *words)


def test_a_site_is_never_guessed_and_nothing_but_tensors_is_unpickled(run):
    as_tensor("v.pt", TRUE)
    assert "--vector needs --site" in run("--vector", "v.pt")
    torch.save({"vector": torch.tensor(TRUE), "config": Namespace()}, "more.pt")
    assert "holds more than tensors" in run("--vector", "more.pt", "--site", STREAM)
    Path("pickled.npy").write_bytes(pickle.dumps(TRUE))
    assert "cannot be read" in run("--vector", "pickled.npy", "--site", STREAM)


def test_a_claim_finds_its_file_beside_it_and_a_changed_file_is_not_recalled(run, cli, plant_folder):
    for folder in ("claims", "elsewhere"):
        Path(folder).mkdir()
    Path("claims/c.yaml").write_text(f"Directions:\n  cue: {{file: v.npy, site: {STREAM}, position: end}}")
    for vector, expected in ((TRUE, 1), (WRONG, 0)):
        np.save("claims/v.npy", vector)
        assert run("--circuit", "claims/c.yaml", "--out", "r.json") == pytest.approx(expected, abs=0.05)
    cli(
        "export", "--circuit", "claims/c.yaml", "--model", plant_folder(planted.directions), "--out", "elsewhere/c.json"
    )
    assert run("--circuit", "elsewhere/c.json") == pytest.approx(0, abs=0.05)
    assert cli("rerun", "r.json", "--check")[0] == 0
    np.save("claims/v.npy", TRUE)
    status, out, err = cli("rerun", "r.json", "--check")
    assert (status, "v.npy has changed" in out + err) == (1, True)


def test_an_array_in_memory_is_stored_with_its_result(cli, plant_folder, tmp_path):
    flags = {"model": plant_folder(planted.directions), "prompts": planted.varied_rows(12, 0), "n_null": 2}
    report = circuit_assay.run("mediation_v2", vector=torch.tensor(TRUE), site=STREAM, at="end", **flags)
    as_json(tmp_path / "r.json", report)
    assert (report["results"][0]["value"], cli("rerun", tmp_path / "r.json", "--check")[0]) == (
        pytest.approx(1, abs=0.05),
        0,
    )


M = torch.randn(5, 8, generator=torch.Generator().manual_seed(0)).double()  # for a model of 4 layers and width 8
ROUNDED = M[:4] * torch.tensor([[1e-14], [1], [1], [1]])
NESTED = {"vectors": {0: M[0], 2: M[2]}, "mean": M[4]}


def read(tmp_path, content, layer, key):
    """Return, for each layer, the rows of M that its direction is made of."""
    torch.save(content, tmp_path / "v.pt")
    source = VectorSource("v", SiteName(layer, "hook_resid_pre"), str(tmp_path / "v.pt"), key)
    found = directions_of(source, dict.fromkeys(range(4) if layer is None else [layer], 8), 4)
    return {one.subspace.point.layer: list(map(M.tolist().index, one.subspace.rows.tolist())) for one in found}


@pytest.mark.filterwarnings("ignore:Validating sparse")
@pytest.mark.parametrize(
    ("content", "layer", "key", "expected"),
    [
        ({-1: M[3], -2: M[2], -3: M[1]}, 3, None, {3: [3]}),
        ({-1: M[3], -3: M[1]}, None, None, {1: [1], 3: [3]}),
        ({"layer_-1": M[3], "layer_1": M[1]}, None, None, {1: [1], 3: [3]}),
        ({"blocks.1.hook_resid_pre": M[1], "blocks.2.hook_resid_pre": M[2]}, 2, None, {2: [2]}),
        ({2: M[2]}, 1, "2", {1: [2]}),
        ({2: M[:4]}, 2, None, {2: [0, 1, 2, 3]}),
        ({"arr_0": M[4]}, None, None, {layer: [4] for layer in range(4)}),
        ({"pc1": M[:2]}, 0, "1", {0: [1]}),
        (M[:4].T, None, None, {layer: [layer] for layer in range(4)}),
        (M[:4].T, 0, ":,2", {0: [2]}),
        (M, None, "1:", {layer: [layer + 1] for layer in range(4)}),
        (M[:4], None, ":", {layer: [0, 1, 2, 3] for layer in range(4)}),
        ({"vectors": NESTED["vectors"]}, None, None, {0: [0], 2: [2]}),
        (NESTED, 1, "vectors.2", {1: [2]}),
        ({"pcs": M[:4], "mean": M[4]}, 1, "pcs[:]", {1: [0, 1, 2, 3]}),
        ({"pcs": M[:4], "mean": M[4]}, 1, "pcs[-1]", {1: [3]}),
        (ROUNDED, 1, "1", {1: [1]}),
        (M[0].to_sparse(), 1, None, {1: [0]}),
    ],
)
def test_each_layer_gets_the_rows_that_were_meant(tmp_path, content, layer, key, expected):
    assert read(tmp_path, content, layer, key) == expected


@pytest.mark.parametrize(
    ("content", "layer", "key", "message"),
    [
        (torch.stack([M[1:], M[:4]]), 2, "-1", r"a vector for each.*one array \(2, 4, 8\)"),
        (M, 2, "1:", "a vector for each"),
        (ROUNDED, None, "1:", "a vector for each"),
        (M[:4].T, 2, None, "a vector for each"),
        ({"all": M[:4], "mean": M[4]}, 2, "all", r"The key all\[:\] means the span"),
        ({2: M[2]}, 3, None, r"other layers.*holds: 2 \(8,\)"),
        ({"vectors": {2: M[2]}}, 3, None, "other layers"),
        ({2: M[:2]}, 3, "0", "other layers"),
        ({-5: M[0], -1: M[1]}, None, None, "other layers"),
        ({3: M[0], -1: M[1]}, 3, None, "several arrays"),
        ({"pc1": M[0], "pc2": M[1]}, 1, None, r"several arrays.*pc1 \(8,\), pc2 \(8,\).*--vector-key"),
        ({"arr_0": M[0], "arr_1": M[1]}, None, None, "several arrays"),
        ({"blocks.1.hook_mlp_out": M[1], "blocks.2.hook_mlp_out": M[2]}, 2, None, "other layers or sites"),
        ({"blocks.1.hook_mlp_out": M[1]}, 2, None, "other layers or sites"),
        ({"layer-1": M[1], "layer-2": M[2]}, 2, None, "several arrays"),
        (M[:4], 1, "1-2", "outside it"),
        (NESTED, 2, None, r"vectors.0 \(8,\), vectors.2 \(8,\), mean \(8,\)"),
        ({"vectors": [None, M[1]], "mean": M[4]}, 1, None, r"vectors\[1\] \(8,\), mean"),
        ({-1: M[0], -2: M[1]}, 1, "1", "nothing under the key"),
        (M, 1, "7:", "no vector or matrix"),
        (ROUNDED, None, None, "rounding error for layer 0"),
        (ROUNDED, 0, "0", "rounding error"),
        (dict(enumerate(ROUNDED)), 0, None, "rounding error"),
    ],
)
def test_what_would_be_a_guess_is_refused_with_the_files_contents(tmp_path, content, layer, key, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, layer, key)


@pytest.mark.filterwarnings("ignore:Validating sparse")
def test_the_limit_counts_numbers_in_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(arrays, "MAX_BYTES", 2**20)
    np.savez_compressed("packed.npz", np.zeros(2**18))
    np.save("narrow.npy", np.ones(2**18, np.int8))
    torch.save(torch.ones(1).expand(2**20, 2**20), "expanded.pt")
    torch.save([[[torch.ones(2**10)] * 2**10] * 2**10] * 2**10, "repeated.pt")
    torch.save(torch.sparse_coo_tensor([[0]], [1.0], (2**40,), check_invariants=True), "sparse.pt")
    as_repeng("single.gguf", {0: np.ones(3 * 2**16)})
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 2**20
        with pytest.raises(InputError, match="in memory, and the limit is 1 MB"):
            read_arrays(path)


def test_an_archive_is_measured_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_BYTES", 2**20)
    with ZipFile(tmp_path / "v.pt", "w", ZIP_DEFLATED) as archive:
        archive.writestr("no tensor", bytes(2**22))
    with pytest.raises(InputError, match="takes 4 MB in memory"):
        read_arrays(tmp_path / "v.pt")
