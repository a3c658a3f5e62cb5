import random
from itertools import product

import pytest
import torch

import czsl
from czsl.utils.errors import CzslError
from tests.data.builders import LABELS, METADATA, contents, logged, picture, write_files
from tests.helpers import overrides_for_fit
from tests.preparation.support import prepare, prepared

GRID = list(product("abcd", "wxyz"))


def make(folder, images, *overrides, prefix=""):
    """`images` are (number, attribute, object) and perhaps a split. Returns bytes -> (pair, split)."""
    write_files(folder / "in", {f"{prefix}{number}.jpg": picture(number) for number, *_ in images})
    rows = "".join(f"{prefix}{number}.jpg,{','.join(cells)}\n" for number, *cells in images)
    (folder / "in/labels.csv").write_text(f"image,attribute,object,split\n{rows}")
    prepare(folder, f"source={folder / 'in/labels.csv'}", "overwrite=true", *overrides)
    return {content: ((attribute, obj), split) for attribute, obj, split, content in contents(prepared(folder))}


def numbered(labels, start=0):
    return [(number, *label) for number, label in enumerate(labels, start)]


def pairs(placed, *splits):
    return {pair for pair, split in placed.values() if split in splits}


def unseen(placed, *splits):
    return pairs(placed, *(splits or ("val", "test"))) - pairs(placed, "train")


def kept(folder):
    return f"keep_split={folder / 'out'}"


@pytest.mark.parametrize("seed", range(8))
def test_no_old_image_moves_and_no_held_out_pair_is_trained_on(tmp_path, seed):
    rng = random.Random(seed)
    images = numbered(GRID * 2 + rng.choices(GRID, k=15))
    old = make(tmp_path, images, f"seed={seed}")
    for generation in (1, 2):
        images += numbered(rng.choices(list(product("abcdef", "vwxyz")), k=25), start=100 * generation)
        rng.shuffle(images)
        new = make(tmp_path, images, kept(tmp_path), f"seed={rng.randrange(99)}", prefix=f"renamed{generation}-")
        assert len(new) == len(images)
        assert old.items() <= new.items()
        assert unseen(old, "val") <= unseen(new, "val")
        assert unseen(old, "test") <= unseen(new, "test")
        assert unseen(new, "val").isdisjoint(unseen(new, "test"))
        old = new


def test_overwriting_keeps_the_split_unless_it_is_remade(tmp_path):
    images = numbered(GRID * 4)
    old = make(tmp_path, images, "seed=3")
    images += numbered(GRID[:1], start=100)
    assert old.items() < make(tmp_path, images, "seed=3").items()
    assert old.items() < make(tmp_path, images).items()
    for key in ("seed=4", "split.unseen_pairs=0"):
        with pytest.raises(CzslError, match=rf"Remove {key[:-2]}, .* keeps its split.*split.remake=true"):
            make(tmp_path, images, key)
    assert not old.items() <= make(tmp_path, images, "seed=4", "split.remake=true").items()


def test_overwriting_with_other_images_makes_their_own_split(tmp_path):
    make(tmp_path, numbered(GRID * 3))
    others = numbered(GRID * 3, start=100)
    assert make(tmp_path, others, "seed=1") == make(tmp_path / "fresh", others, "seed=1")


def test_overwriting_follows_a_whole_split_that_the_source_gives(tmp_path):
    make(tmp_path, numbered([*LABELS, ("red", "hat", "train")]))
    with logged() as messages:
        new = make(tmp_path, numbered([*LABELS, ("red", "hat", "val")]))
    assert new[picture(8)][1] == "val"
    assert any("8.jpg (train, now val)" in message for message in messages)


def test_images_that_were_left_out_for_a_while_come_back_to_their_split(tmp_path):
    images = numbered(GRID * 6)
    old = make(tmp_path, images)
    for _ in range(2):
        make(tmp_path, [image for image in images[:64] if image[1:] != min(unseen(old))])
    assert make(tmp_path, images) == old


def test_new_images_and_pairs_are_placed_by_the_usual_shares_whatever_their_order(tmp_path):
    images = numbered(GRID * 2)
    old = make(tmp_path, images)
    (tmp_path / "out").rename(tmp_path / "old")
    seen = min(pairs(old, "train"))
    images += numbered([seen] * 20, start=100) + numbered(list(product("ef", "wxyz")) * 2, start=200)
    overrides = [f"keep_split={tmp_path / 'old'}", "split.unseen_pairs=0.25", "split.seen_images=0.5"]
    new = make(tmp_path, images, *overrides)
    assert sorted(new[picture(n)][1] for n in range(100, 120)) == ["test"] * 5 + ["train"] * 10 + ["val"] * 5
    assert len(unseen(new) - unseen(old)) == 2
    assert make(tmp_path, images[::-1], *overrides) == new


def test_images_are_recognised_after_the_files_behind_links_are_gone(tmp_path):
    old = make(tmp_path, numbered(GRID * 2), "link=true")
    for file in (tmp_path / "in").glob("*.jpg"):
        file.unlink()
    assert make(tmp_path, numbered(GRID * 2), kept(tmp_path), "seed=1", prefix="moved") == old


def test_a_dataset_without_recorded_digests_is_read_for_them(tmp_path):
    def forget_digests():
        rows = torch.load(tmp_path / "out" / METADATA)
        rows = [{key: row[key] for key in ("image", "attr", "obj", "set")} for row in rows]
        torch.save(rows, tmp_path / "out" / METADATA)

    old = make(tmp_path, numbered(GRID * 2))
    forget_digests()
    assert make(tmp_path, numbered(GRID * 2), kept(tmp_path), "seed=1") == old
    forget_digests()
    next((tmp_path / "out").rglob("7.jpg")).unlink()
    with pytest.raises(CzslError, match=r"cannot be recognised: \S+7\.jpg.*skip_bad_images"):
        make(tmp_path, numbered(GRID * 2), kept(tmp_path))


def test_a_renamed_label_stays_held_out(tmp_path):
    old = make(tmp_path, numbered(GRID * 2))
    new = make(tmp_path, numbered([(f"new_{a}", o) for a, o in GRID] * 3), kept(tmp_path))
    assert unseen(new) == {(f"new_{a}", o) for a, o in unseen(old)}


def test_what_contradicts_the_kept_split_is_refused(tmp_path):
    images = numbered(GRID * 2)
    old = make(tmp_path, images)
    trained = next(number for number, *_ in images if old[picture(number)][1] == "train")
    with pytest.raises(CzslError, match=rf"now have a held-out pair \(1\): row {trained + 2}"):
        make(tmp_path, [(n, *(min(unseen(old)) if n == trained else pair)) for n, *pair in images], kept(tmp_path))
    with_splits = [(n, *pair, "test" if n == trained else old[picture(n)][1]) for n, *pair in images]
    with pytest.raises(CzslError, match=r"another split \(1\).*\(test, but kept in train\).*split.remake=true"):
        make(tmp_path, with_splits, kept(tmp_path))
    assert make(tmp_path, with_splits, kept(tmp_path), "split.remake=true") == old


@pytest.mark.parametrize(("given", "cut"), [("test", "val"), ("val", "test")])
def test_a_lacking_split_is_cut_from_train_and_can_be_kept(tmp_path, given, cut):
    images = numbered([(*pair, "train") for pair in GRID[1:]] * 3 + [(*pair, given) for pair in GRID[:2]])
    old = make(tmp_path, images)
    assert {content for content, (_, split) in old.items() if split == given} == {picture(45), picture(46)}
    assert unseen(old, given) == {GRID[0]}
    assert len(unseen(old, cut)) == 2
    assert pairs(old, cut) & pairs(old, "train")
    new = make(tmp_path, images + numbered([(*pair, "train") for pair in GRID[1:]], start=100), kept(tmp_path))
    assert old.items() <= new.items()
    assert unseen(new) == unseen(old)


def warnings_of_training(folder, **overrides):
    with logged() as messages:
        run = czsl.fit("compcos_custom", overrides_for_fit(**{"dataset.root": folder / "out"}, **overrides))
    return run.folder, "\n".join(messages)


def test_training_on_leaves_out_old_training_images_unless_the_split_was_kept(tmp_path):
    make(tmp_path, numbered(GRID * 3))
    earlier, _ = warnings_of_training(tmp_path)
    make(tmp_path, numbered(GRID * 4), kept(tmp_path))
    assert "were trained on them" not in warnings_of_training(tmp_path, init_from=earlier)[1]
    make(tmp_path, numbered(GRID * 4), "split.remake=true")
    assert "were trained on them" in warnings_of_training(tmp_path, init_from=earlier)[1]


def test_a_final_model_is_told_that_it_has_no_curve_once_and_not_in_every_epoch(tmp_path):
    make(tmp_path, numbered(GRID * 6), "split.unseen_pairs=0")
    assert warnings_of_training(tmp_path, **{"trainer.epochs": 3})[1].count("Validation, closed world") == 1
