import hashlib
import io
import warnings

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from czsl.data import appearance, images
from czsl.data.images import BadImage, file_digests, find_images, load_image, verify_image
from tests.data.builders import logged, picture, write_files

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


@pytest.fixture
def unwarned(monkeypatch):
    monkeypatch.setattr(appearance, "_warned", set())


@pytest.mark.parametrize(
    ("name", "kind", "darkest", "brightest"),
    [("a.png", "u2", 0, 4095), ("a.tif", "f4", 0, 1.02), ("a.tif", "i4", 0, 300), ("a.tif", "f4", -1, 1)],
)
def test_an_unusual_range_is_stretched_with_one_warning(tmp_path, unwarned, name, kind, darkest, brightest):
    Image.fromarray(np.linspace(darkest, brightest, 4).astype(kind)[None]).save(tmp_path / name)
    with logged() as messages:
        for _ in range(2):
            assert np.asarray(load_image(tmp_path / name))[0, :, 0].tolist() == [0, 85, 170, 255]
    assert len(messages) == 1
    assert f"{name} fits no usual range" in messages[0]


@pytest.mark.parametrize(
    ("name", "image", "options"),
    [
        ("a.png", Image.new("RGB", (8, 8), "red"), {"exif": b"Exif\0\0garbagegarbage"}),
        ("a.webp", Image.new("RGB", (8, 8), "red"), {"exif": b"Exif\0\0garbagegarbage", "lossless": True}),
        ("a.jpg", Image.new("CMYK", (8, 8), (0, 255, 255, 0)), {"icc_profile": b"junk" * 50}),
    ],
)
def test_damaged_metadata_only_warns(tmp_path, unwarned, name, image, options):
    image.save(tmp_path / name, **options)
    with logged() as messages:
        verify_image(str(tmp_path / name))
        assert load_image(tmp_path / name).getpixel((0, 0)) == (255, 0, 0)
    assert "damaged" in messages[0]


def test_pillow_does_not_warn_within_our_limit(tmp_path):
    (tmp_path / "header_only.pbm").write_bytes(b"P4 10000 10000\n")
    with warnings.catch_warnings(action="error"), pytest.raises(BadImage, match="truncated"):
        load_image(tmp_path / "header_only.pbm")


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


@pytest.mark.parametrize("kind", ["text", "international text", "profile"])
def test_a_png_with_large_metadata_is_read(tmp_path, kind):
    notes, large = PngImagePlugin.PngInfo(), "x" * 3_000_000
    (notes.add_text if kind == "text" else notes.add_itxt)("note", large, zip=True)
    options = {"icc_profile": large.encode()} if kind == "profile" else {"pnginfo": notes}
    Image.new("RGB", (4, 4), "red").save(tmp_path / "a.png", **options)
    verify_image(str(tmp_path / "a.png"))
    assert load_image(tmp_path / "a.png").getpixel((3, 3)) == (255, 0, 0)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_cut_jpeg_is_read_only_if_it_has_all_its_pixels(tmp_path, mode, options):
    file, thumbnail = tmp_path / "a.jpg", picture(1)
    Image.open(io.BytesIO(picture(0, "PNG"))).convert(mode).save(file, comment=thumbnail, **options)
    content, pixels = file.read_bytes(), np.asarray(load_image(file))
    markers = [place for place, byte in enumerate(content) if byte == 0xFF]
    for length in {*markers, *range(len(content) - 12, len(content)), *range(0, len(content), 37)}:
        file.write_bytes(content[:length])
        try:
            np.testing.assert_array_equal(load_image(file), pixels)
        except BadImage:
            assert length < len(content) - 2


@pytest.mark.parametrize("name", ["a.heic", "renamed.jpg"])
def test_a_heic_photo_is_refused_with_the_fix(tmp_path, name):
    (tmp_path / name).write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(100))
    with pytest.raises(BadImage, match=name) as raised:
        verify_image(str(tmp_path / name))
    assert "HEIC photo, so convert it to JPEG" in raised.value.cause


@pytest.mark.parametrize(("size", "decoded"), [((1400, 1023), (1023, 1400)), ((2400, 2048), (512, 600))])
def test_only_a_large_jpeg_is_decoded_smaller(tmp_path, size, decoded):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.linear_gradient("L").resize(size).save(tmp_path / "a.jpg", exif=exif)
    image = load_image(tmp_path / "a.jpg", 224)
    assert image.size == decoded
    assert np.abs(np.asarray(image, int) - np.asarray(load_image(tmp_path / "a.jpg").resize(decoded))).max() <= 2


def test_finding_images_passes_over_junk_and_circular_links(tmp_path):
    junk = [".DS_Store", "a/._1.jpg", "__MACOSX/a/1.jpg", "a/Thumbs.db", "notes.txt"]
    write_files(tmp_path, dict.fromkeys(["b/2.PNG", "a/1.jpg", *junk], b""))
    (tmp_path / "a/up").symlink_to(tmp_path)
    assert list(find_images(tmp_path)) == [tmp_path / "a/1.jpg", tmp_path / "b/2.PNG"]


def test_other_files_are_counted(tmp_path):
    write_files(tmp_path, dict.fromkeys(["a.jpe", "b.mpo", "c.heif", "d", "e.dcm", "f.DCM", ".hidden"], b""))
    with logged() as messages:
        assert [file.stem for file in find_images(tmp_path)] == ["a", "b", "c"]
    assert "no image suffix (3): 2 '.dcm', 1 without one." in messages[0]


def test_digests_are_of_the_content_and_in_order(tmp_path):
    files = {f"{number}.jpg": bytes([number]) for number in range(150)}
    write_files(tmp_path, files)
    expected = [hashlib.sha256(content).digest()[:16] for content in files.values()]
    assert file_digests([str(tmp_path / name) for name in files]) == expected
