"""Images as users save them, bad ones, and what a result keeps of them."""

import json
from itertools import product

import pytest
from PIL import Image
from transformers.image_utils import load_image

import circuit_assay as ca
from circuit_assay.common.prompts.reading.files import read_pairs
from testbed.tiny_vision import noise


@pytest.fixture
def prompts(tmp_path):
    def write(image="0.png", **cells):
        for number in range(6):
            noise(number).save(tmp_path / f"{number}.png")
        rows = [
            {"Image": image if row == 0 else f"{row}.png", "Corrupt Image": f"{row + 3}.png"}
            | {"prompt": "Mary went to the", "answer": "Mary", "wrong_answer": "John", **cells}
            for row in range(3)
        ]
        (tmp_path / "rows.json").write_text(json.dumps(rows))
        return tmp_path / "rows.json"

    return write


def rotated(file):
    (exif := Image.Exif())[0x0112] = 6
    noise(0).save(file, "JPEG", exif=exif)


@pytest.mark.parametrize(
    "save",
    [
        rotated,
        lambda file: Image.merge("RGBA", [*noise(0).split(), noise(1).convert("L")]).save(file, "PNG"),
        lambda file: noise(0).convert("P").save(file, "PNG", transparency=0),
        lambda file: noise(0).convert("L").save(file, "PNG"),
        lambda file: noise(0).convert("CMYK").save(file, "JPEG"),
    ],
)
def test_an_image_is_read_as_transformers_reads_it(prompts, tmp_path, save):
    (tmp_path / "my photos").mkdir()
    save(file := tmp_path / "my photos" / "a.img")
    own, theirs = read_pairs(prompts("my photos\\a.img"))[0].pictures[0].read(), load_image(str(file))
    assert (own.size, own.tobytes()) == (theirs.size, theirs.tobytes())


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"image": "gone.png"}, "there is no file"),
        ({"image": "cut.png"}, "is broken"),
        ({"image": "rows.json"}, "is broken, or is none of"),
        ({"image": "huge.png"}, "limit of 64,000,000 pixels"),
        ({"image": "https://example.invalid/a.png"}, "nothing is fetched"),
        ({"image": ""}, "is empty or no path"),
        ({"position:dog": "box(0, 0, 30, 10)"}, "reaches past its image of 24 by 16"),
        ({"position:dog": "box(0.1, 0.1, 0.5, 0.5)"}, "in pixels"),
    ],
)
def test_a_bad_image_is_refused_before_a_model_is_looked_for(prompts, tmp_path, cells, message):
    file = prompts(**cells)
    (tmp_path / "cut.png").write_bytes((tmp_path / "1.png").read_bytes()[:200])
    if cells.get("image") == "huge.png":
        Image.new("1", (9000, 8000)).save(tmp_path / "huge.png")
    with pytest.raises(ValueError, match=message):
        ca.run("patching_map", model=str(tmp_path / "no model"), prompts=file)


def test_a_model_of_text_is_given_no_image(prompts, tiny_folder):
    with pytest.raises(ValueError, match="has an image"):
        ca.run("patching_map", model=tiny_folder("gpt2"), prompts=prompts())


def test_the_cache_and_rerun_follow_the_pixels_and_the_page_shows_them(prompts, tmp_path, vision_folder, cli):
    flags = "run", "patching_map", "--model", vision_folder("llava"), "--prompts", prompts(), "--sites", "image"
    flags += "--score", "kl"

    def run():
        assert cli(*flags, "--out", tmp_path / "result.json")[0] == 0
        found = json.loads((tmp_path / "result.json").read_text())
        return found["provenance"]["cached_results"], found["results"][0]["value"]

    (_, first), again = run(), run()
    assert again == (1, first)
    assert cli("report", tmp_path / "result.json", "--html", tmp_path / "page.html")[0] == 0
    page = (tmp_path / "page.html").read_text()
    assert page.count("data:image/jpeg;base64,") == 6
    assert "the first prompt's image" in page

    noise(9).save(tmp_path / "1.png")
    code, *printed = cli("rerun", tmp_path / "result.json", "--check")
    assert code == 1
    assert "1.png has changed" in "".join("".join(printed).split("\n"))
    cached, value = run()
    assert not cached
    assert value != first

    before = (tmp_path / "1.png").read_bytes()
    assert "would overwrite" in " ".join(cli(*flags, "--plot", tmp_path / "1.png")[2].split())
    assert (tmp_path / "1.png").read_bytes() == before


def test_the_cache_follows_a_controls_image_whatever_its_file_is_called(prompts, tmp_path, vision_folder):
    flags = {"model": vision_folder("llava"), "prompts": prompts(), "heads": "L0H1", "score": "kl", "n_null": 0}
    pairs = product(("photo.jfif", "1.png", "2.png"), ("3.png", "4.png", "5.png"))
    rows = [f"Mary went to the,{image},{other}" for image, other in pairs]
    (control := tmp_path / "control.csv").write_text("\n".join(["clean,image,corrupt_image", *rows]))

    def control_effect(seed):
        noise(seed).save(tmp_path / "photo.jfif", "JPEG")
        (result,) = ca.run("intervention_specificity", controls=control, **flags)["results"]
        return result["quantities"]["control_effect"]

    assert control_effect(7) != control_effect(8)
