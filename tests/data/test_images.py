import hashlib
import io
import warnings

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms, PngImagePlugin

from czsl.data import images
from czsl.data.digests import inspect_images, memory_file
from czsl.data.images import BadImage, file_digests, find_images, load_image, pixel_digest, verify_image
from czsl.data.loader import Loader
from czsl.data.tokens import Encoding
from tests.data.builders import logged, picture, write_files
from tests.data.encoders import CPU, Cutter

WHITE = (255, 255, 255)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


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
    monkeypatch.setattr(images, "_warned", set())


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


@pytest.mark.parametrize("name", ["a.HEIC", "renamed.jpg"])
def test_a_heic_photo_is_read_upright_whatever_its_suffix(tmp_path, name):
    pixels, exif = np.zeros((32, 64, 3), np.uint8), Image.Exif()
    pixels[:, :32], exif[0x0112] = (200, 30, 30), 6
    Image.fromarray(pixels).save(tmp_path / name, "HEIF", exif=exif.tobytes(), quality=95, chroma=444)
    verify_image(str(tmp_path / name))
    np.testing.assert_allclose(np.asarray(load_image(tmp_path / name, 8), int), np.rot90(pixels, -1), atol=8)


def test_a_heic_photo_in_hdr_without_a_profile_is_refused(tmp_path):
    Image.new("RGB", (16, 16)).save(tmp_path / "a.hif", color_primaries=9, transfer_characteristics=16)
    with pytest.raises(BadImage, match="export it as an sRGB JPEG"):
        load_image(tmp_path / "a.hif")


def linear_profile(space):
    """sRGB's profile with a linear curve, and for RGB with the red and green primaries exchanged."""
    profile = bytearray(SRGB)
    red, green, curve = (profile.index(tag) for tag in (b"rXYZ", b"gXYZ", b"rTRC"))
    profile[red], profile[green] = profile[green], profile[red]
    start = int.from_bytes(profile[curve + 4 : curve + 8])  # the three channels share it
    profile[start : start + 12] = b"curv" + bytes(8)
    if space == "GRAY":
        profile[16:20], profile[curve] = b"GRAY", ord("k")
    return bytes(profile)


def encoded(*linear):
    """sRGB's curve, from its definition."""
    return [255 * (1.055 * (value / 255) ** (1 / 2.4) - 0.055) for value in linear]


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "avif", "heic"])
def test_a_colour_profile_is_converted_to_srgb(tmp_path, suffix):
    file = tmp_path / f"a.{suffix}"
    Image.new("RGB", (16, 16), (200, 60, 100)).save(
        file, icc_profile=linear_profile("RGB"), **({} if suffix == "tif" else {"quality": 100})
    )
    for image in load_image(file), load_image(Image.open(file)), load_image(load_image(file)):
        np.testing.assert_allclose(image.getpixel((8, 8)), encoded(60, 200, 100), atol=3)


@pytest.mark.parametrize(
    ("image", "space", "colour"),
    [
        (palette_image(), "RGB", encoded(200, 10, 30)),
        (Image.new("RGBA", (8, 8), (200, 60, 100, 51)), "RGB", [204 + value / 5 for value in encoded(60, 200, 100)]),
        (Image.new("L", (8, 8), 60), "GRAY", encoded(60) * 3),
        (Image.fromarray(np.full((8, 8), 60 * 257, np.uint16)), "GRAY", encoded(60) * 3),
    ],
)
def test_a_colour_profile_applies_in_every_mode(tmp_path, image, space, colour):
    image.save(tmp_path / "a.png", icc_profile=linear_profile(space))
    np.testing.assert_allclose(load_image(tmp_path / "a.png").getpixel((0, 0)), colour, atol=2)


@pytest.mark.parametrize("is_inspected", [False, True])
def test_only_an_image_whose_profile_changes_it_loses_its_cached_tokens(tmp_path, is_inspected):
    files = [str(tmp_path / f"{number}.png") for number in range(3)]
    for file, profile in zip(files, [None, SRGB, linear_profile("RGB")], strict=True):
        Image.open(io.BytesIO(picture(0))).save(file, icc_profile=profile)
    for _ in range(2 * is_inspected):  # the second is from memory
        inspect_images(files, memory_file(tmp_path / "cache", tmp_path))
    encoder = Cutter()
    unconverted = encoder.tokens_of(files)  # as a cache from before profiles were applied has them
    Encoding(encoder, True, CPU, tmp_path / "cache", None).cache.write(file_digests(files), unconverted.numpy())
    encoder.images = 0
    tokens = Loader(encoder, True, CPU, tmp_path / "cache").source(files, "train").read(np.arange(3))
    assert encoder.images == 1
    pixels = torch.stack([encoder.preprocessing.pixels(load_image(file)) for file in files])
    assert torch.equal(tokens, encoder.frozen_tokens(pixels, True))
    assert [torch.equal(*both) for both in zip(tokens, unconverted, strict=True)] == [True, True, False]


def test_a_file_that_no_longer_has_its_digest_is_refused(tmp_path):
    (tmp_path / "a.jpg").write_bytes(picture(0))
    load_image(tmp_path / "a.jpg", digest=pixel_digest(picture(0)))
    with pytest.raises(BadImage, match="has changed"):
        load_image(tmp_path / "a.jpg", digest=pixel_digest(picture(1)))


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
