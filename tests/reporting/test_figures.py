import shutil
from dataclasses import replace

import numpy as np
import pytest
from matplotlib import _text_helpers
from matplotlib.font_manager import findfont, get_font
from PIL import Image

from czsl import CzslError
from czsl.config.composition import compose
from czsl.config.validation import parse
from czsl.evaluate import main as evaluate
from czsl.inference.retrieval import Match, Matches
from czsl.reporting.arguments import ReportSettings
from czsl.reporting.figures import mistakes
from czsl.reporting.figures.contact_sheets import picture_of, retrieval_sheet
from czsl.reporting.figures.inspection import Inspection, overlay, sample_rows
from czsl.reporting.figures.mistakes import Outcomes
from czsl.reporting.figures.style import RIGHT, WRONG, figure_style
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from tests.helpers import MODELS, finished_run, miniature_dataset

# red hat: 2 of 3 right; red shoe, which is unseen: 0 of 2; tan shoe: 1 of 1; tan hat: not tested.
SMALL = Outcomes(
    images=list("abcdef"),
    names=(["red", "tan"], ["hat", "shoe"]),
    train_images=np.array([[3, 0], [4, 5]]),
    true=np.array([[0, 0], [0, 0], [0, 0], [0, 1], [0, 1], [1, 1]]),
    predicted=np.array([[0, 0], [0, 0], [0, 1], [1, 1], [1, 1], [1, 1]]),
)


def inspect(folder, *overrides):
    config = compose("report", [f"runs={folder}", "device=cpu", "sample_images=12", *overrides])
    return Inspection(RunFolder(folder), Outcomes.read(RunFolder(folder), "closed"), parse(ReportSettings, config))


def texts(axes):
    return [text.get_text() for text in axes.texts]


def test_the_map_puts_each_pairs_accuracy_in_its_cell_and_outlines_the_unseen():
    axes = mistakes.accuracy_map(SMALL, mistakes.map_extent(SMALL)).axes[0]
    rows, columns = ([label.get_text() for label in axis.get_ticklabels()] for axis in (axes.yaxis, axes.xaxis))

    def pair_at(x, y):
        return f"{rows[int(y)]} {columns[int(x)]}"

    cells = {pair_at(*text.get_position()): text.get_text() for text in axes.texts}
    assert cells == {"red hat": "2/3", "red shoe": "0/2", "tan shoe": "1/1"}
    assert [pair_at(*outline.get_xy()) for outline in axes.patches] == ["red shoe"]
    assert axes.collections[0].get_array().filled(-1).ravel() == pytest.approx([200 / 3, 0, -1, 100])


def test_confusions_are_counted_against_their_true_label():
    pairs, attributes, objects = map(texts, mistakes.confusion_bars(SMALL).axes)
    assert pairs == ["red shoe → tan shoe", "2/2", "red hat → red shoe", "1/3"]
    assert (attributes, objects) == (["red → tan", "2/5"], ["hat → shoe", "1/3"])


def test_rarity_goes_by_the_training_images_of_the_primitive():
    attributes, objects = mistakes.rarity_bars(SMALL).axes
    assert [label.get_text() for label in attributes.get_xticklabels()] == ["3\n1 attribute", "9\n1 attribute"]
    assert [bar.get_height() for bar in attributes.patches] == [100, 0, 100]  # red: seen, unseen; tan: seen
    assert texts(objects) == ["1/1", "2/2", "2/3"]  # shoe, with 5 training images: seen, unseen; hat, with 7: seen


def test_examples_are_of_different_pairs_and_start_with_an_unseen_one():
    unseen, seen = SMALL.examples(False, np.random.default_rng(0))
    assert (unseen in (3, 4), seen) == (True, 2)
    assert sorted(SMALL.examples(True, np.random.default_rng(0))) in ([0, 5], [1, 5])


def test_the_sample_for_tsne_is_even_over_the_commonest_classes():
    classes = np.repeat(np.arange(20), np.arange(20) + 1)
    rows = sample_rows(classes, np.random.default_rng(0).permutation(len(classes)), 36)
    assert len(set(rows)) == 36
    assert np.bincount(classes[rows]).tolist() == [0] * 8 + [3] * 12


def test_labels_are_shown_as_the_user_spelt_them(tmp_path):
    run = RunFolder(shutil.copytree(finished_run("compcos"), tmp_path / "run"))
    stored = run.test_predictions()
    spellings = {f"{kind}_spellings": np.char.upper(stored[f"{kind}s"]) for kind in ("attribute", "object")}
    run.write_results(run.results(), stored | spellings)
    inspection = inspect(run.path)
    with figure_style():
        shown = " ".join(texts(inspection.example_sheet(right=False).axes[0])).split()
    assert set(shown) & set(spellings["object_spellings"])
    assert not set(shown) & {*stored["attributes"], *stored["objects"]}


@pytest.mark.parametrize(("true", "predicted"), [("אדום", "כחול"), ("أحمر", "أزرق"), ("אדום", "7")])
def test_the_true_label_stays_left_of_the_arrow_in_a_script_that_runs_from_the_right(true, predicted):
    def left_part(text):
        font = get_font(findfont("DejaVu Sans"))
        glyphs = [item.glyph_index for item in sorted(_text_helpers.layout(text, font), key=lambda item: item.x)]
        return set(glyphs[: glyphs.index(font.get_char_index(ord("→")))]) - {font.get_char_index(ord(" "))}

    outcomes = replace(SMALL, names=([true, predicted], ["hat", "shoe"]))
    assert left_part(texts(mistakes.confusion_bars(outcomes).axes[1])[0]) == left_part(f"x{true} → x") - left_part(
        "x →"
    )


def test_accepting_the_surest_predictions_first():
    assert mistakes.acceptance_curve(SMALL) is None
    outcomes = replace(SMALL, probabilities=np.array([0.95, 0.6, 0.6, 0.2, 0.2, 0.8]))
    (axes,) = mistakes.acceptance_curve(outcomes).axes
    assert axes.lines[0].get_xydata() == pytest.approx(
        np.array([[100 / 6, 100], [200 / 6, 100], [400 / 6, 75], [100, 50]])
    )
    assert "probability ≥ 0.5: 67% accepted, 75% of them right" in texts(axes.get_legend())


def test_a_sheet_marks_right_and_wrong_and_stands_in_for_missing_images(tmp_path):
    found = [Match("a", None, ("red", "hat"), 0.5, True), Match("b", str(tmp_path / "b"), ("tan", "hat"), 0.25, False)]
    (axes,) = retrieval_sheet([Matches("Nearest", "cosine", found)], None, None).axes
    colours = {text.get_text(): text.get_color() for text in axes.texts}
    assert (colours["✓ 0.500"], colours["✗ 0.250"]) == (RIGHT, WRONG)
    assert {"image not\non disk", "image missing\nor unreadable", "tan\nhat"} <= colours.keys()


def test_a_very_thin_image_still_gets_a_square_picture(tmp_path):
    Image.new("RGB", (400, 1)).save(tmp_path / "thin.png")
    assert (np.asarray(picture_of(tmp_path / "thin.png").convert("L")) == 0).sum(axis=0).tolist() == [1] * 150


def test_attention_is_brightest_over_the_patch_that_it_is_on():
    weights = np.zeros((4, 4), dtype=np.float32)
    weights[0, 3] = 0.1  # the top right
    brightness = np.asarray(overlay(Image.new("RGB", (32, 32), "grey"), weights).convert("L"))
    row, column = np.unravel_index(brightness.argmax(), brightness.shape)
    assert (4 * row // len(brightness), 4 * column // len(brightness)) == (0, 3)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_shows_what_its_paths_allow(model):
    inspection = inspect(finished_run(model))
    outcomes = inspection.outcomes
    has_primitives = model in ("rapr", "ade", "primitives")
    with figure_style():
        (sheet,), plots = inspection.example_sheet(right=False).axes, inspection.embedding_plots().axes
        assert (inspection.attention_sheet() is not None) == (model == "ade")
    assert len(sheet.images) == 4 * (1 + 4 * (2 if has_primitives else 1))
    assert any("(weight)" in text for text in texts(sheet)) == (model == "rapr")
    for example in inspection.examples[False]:
        true, predicted = " ".join(example.entry.pair), outcomes.label(outcomes.predicted[example.row])
        assert true != predicted
        assert any(text.startswith(f"{true} (") and text.endswith(predicted) for text in texts(sheet))
    assert [axes.get_title().split()[0] for axes in plots] == (
        ["Attribute", "Object"] if has_primitives else ["Pair"] * 2
    )
    assert [sum(len(dots.get_offsets()) for dots in axes.collections) for axes in plots] == [12, 12]


def test_missing_images_are_passed_over_until_none_is_left(tmp_path):
    moved = shutil.copytree(miniature_dataset(), tmp_path / "moved")
    first = inspect(finished_run("compcos")).examples[False][0].entry.name
    (moved / "images" / first).write_text("damaged")
    inspection = inspect(finished_run("compcos"), f"dataset.root={moved}")
    assert len({example.entry.name for example in inspection.examples[False]} - {first}) == 4
    assert [first in message for message in inspection.unreadable] == [True]
    shutil.rmtree(moved / "images")
    with pytest.raises(CzslError, match="The test images are not in"):
        inspect(finished_run("compcos"), f"dataset.root={moved}")


def test_an_evaluation_is_shown_with_the_checkpoint_that_it_scored(tmp_path):
    run = RunFolder(shutil.copytree(finished_run("compcos"), tmp_path / "run"))
    evaluate([f"checkpoint={run.path}", "device=cpu", f"output_dir={tmp_path / 'scored'}"])
    assert len(inspect(tmp_path / "scored").examples[False]) == 4
    replace(Checkpoint.read(run.best_checkpoint), epoch=9).write(run.best_checkpoint)
    with pytest.raises(CzslError, match="checkpoint has changed"):
        inspect(tmp_path / "scored")
    run.best_checkpoint.unlink()
    with pytest.raises(CzslError, match=r"best\.pt is missing"):
        inspect(tmp_path / "scored")
