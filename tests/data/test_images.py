import hashlib

import numpy as np
import pytest
from PIL import Image

from czsl.data import images
from czsl.data.images import BadImage, file_digests, find_images, load_image, verify_image
from tests.data.builders import picture, write_files

WHITE = (255, 255, 255)


def palette_image():
    image = Image.new("P", (8, 8), 1)
    image.putpalette([0, 0, 0, 10, 200, 30])
    return image


@pytest.mark.parametrize(
    ("image", "options", "colour"),
    [
        (Image.new("L", (8, 8), 90), {"format": "JPEG"}, (90, 90, 90)),
        (Image.new("1", (8, 8), 1), {"format": "PNG"}, WHITE),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), {"format": "JPEG"}, (255, 0, 0)),
        (palette_image(), {"format": "GIF"}, (10, 200, 30)),
        (palette_image(), {"format": "PNG", "transparency": 1}, WHITE),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), {"format": "PNG"}, WHITE),
        (Image.new("RGBA", (8, 8), (255, 0, 0, 128)), {"format": "PNG"}, (255, 127, 127)),
        (Image.new("LA", (8, 8), (0, 51)), {"format": "PNG"}, (204, 204, 204)),
        (Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)), {"format": "PNG"}, (100, 100, 100)),
        (Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)), {"format": "TIFF"}, (100, 100, 100)),
        (Image.new("F", (8, 8), 0.2), {"format": "TIFF"}, (51, 51, 51)),
    ],
)
def test_every_mode_loads_as_a_person_sees_it(tmp_path, image, options, colour):
    image.save(tmp_path / "named.jpg", **options)
    verify_image(str(tmp_path / "named.jpg"))
    loaded = load_image(tmp_path / "named.jpg")
    assert loaded.mode == "RGB"
    np.testing.assert_allclose(np.asarray(loaded), np.broadcast_to(colour, (8, 8, 3)), atol=2)


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_exif_rotation_is_applied(tmp_path, orientation, quarter_turns):
    pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(load_image(tmp_path / "a.png"), np.rot90(pixels, quarter_turns))


def test_an_image_in_memory_is_converted_and_left_unchanged():
    image = Image.new("RGBA", (2, 2))
    assert (load_image(image).getpixel((0, 0)), image.mode) == (WHITE, "RGBA")


@pytest.mark.parametrize("read", [load_image, verify_image])
@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "missing"), (b"", "not an image"), (picture(0)[:-60], "truncated"), (picture(0, "PNG")[:200], "truncated")],
    ids=["missing", "empty", "cut jpeg", "cut png"],
)
def test_a_bad_image_is_named_with_its_cause(tmp_path, read, content, cause):
    if content is not None:
        (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(BadImage, match=rf"a\.jpg: .*{cause}"):
        read(str(tmp_path / "a.jpg"))


@pytest.mark.parametrize(("size", "cause"), [((101, 100), "limit of 10,000 pixels"), ((2001, 1), "thinner")])
def test_size_limits_are_applied_before_decoding(tmp_path, monkeypatch, size, cause):
    monkeypatch.setattr(images, "MAX_PIXELS", 10_000)
    (tmp_path / "header_only.ppm").write_bytes(b"P6 %d %d 255\n" % size)
    with pytest.raises(BadImage, match=cause):
        load_image(tmp_path / "header_only.ppm")


def test_finding_images_passes_over_junk_and_circular_links(tmp_path):
    junk = [".DS_Store", "a/._1.jpg", "__MACOSX/a/1.jpg", "a/Thumbs.db", "notes.txt"]
    write_files(tmp_path, dict.fromkeys(["b/2.PNG", "a/1.jpg", *junk], b""))
    (tmp_path / "a/up").symlink_to(tmp_path)
    assert list(find_images(tmp_path)) == [tmp_path / "a/1.jpg", tmp_path / "b/2.PNG"]


def test_digests_are_of_the_content_and_in_order(tmp_path):
    files = {f"{number}.jpg": bytes([number]) for number in range(150)}
    write_files(tmp_path, files)
    expected = [hashlib.sha256(content).digest()[:16] for content in files.values()]
    assert file_digests([str(tmp_path / name) for name in files]) == expected
