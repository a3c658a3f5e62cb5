import pytest

from czsl.utils.errors import CzslError
from tests.backbones.miniatures import backbone_of


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("dinov2", {"crop": 4}),
        ("dinov2", {"crop": 4, "depths": 2}),
        ("vit", {"crop": 16}),
        ("test_convnext", {"crop": 8}),
    ],
)
def test_a_crop_that_is_too_small(kind, options):
    with pytest.raises(CzslError, match=r"cannot read images of(.|\n)*Set backbone\.crop=32"):
        backbone_of(kind, **options)


def test_a_network_that_masks_at_random_is_refused():
    with pytest.raises(CzslError, match="other tokens in every pass"):
        backbone_of("vit_mae")
