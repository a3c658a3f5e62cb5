from czsl.backbones.base import Backbone
from tests.helpers import train


def test_compcos_after_ade_encodes_no_image(tmp_path, monkeypatch):
    common = "labels.vectors=random", f"cache_dir={tmp_path}/cache", "model.hidden_width=16"
    train(tmp_path / "ade", "model=ade", *common)
    frozen_tokens, encoded = Backbone.frozen_tokens, []

    def counted(self, pixels, patches):
        encoded.append(int(pixels.flatten(1).any(dim=1).sum()))  # blank images give a shape and a speed
        return frozen_tokens(self, pixels, patches)

    monkeypatch.setattr(Backbone, "frozen_tokens", counted)
    train(tmp_path / "compcos", "model=compcos", *common)
    assert set(encoded) == {0}
