import io
from pathlib import Path

import numpy as np
import pytest
import torch

from czsl.data.layout import load_plain
from czsl.utils.errors import CzslError

VALUES = [np.str_("café"), np.bytes_(b"a"), np.int64(7), np.uint8(3), np.float32(0.5), np.float64(0.25), np.True_]


@pytest.mark.parametrize("module", [b"numpy.core.", b"numpy._core."])
def test_scalars_of_numpy_1_and_2_load(tmp_path, module):
    saved = io.BytesIO()
    torch.save({"values": VALUES, "tensor": torch.ones(2)}, saved, _use_new_zipfile_serialization=False)
    content = saved.getvalue().replace(b"numpy._core.", b"numpy.core.").replace(b"numpy.core.", module)
    assert module in content
    (tmp_path / "file").write_bytes(content)
    loaded = load_plain(tmp_path / "file")
    assert (loaded["values"], loaded["tensor"].tolist()) == (VALUES, [1, 1])


def test_other_code_is_refused_and_not_run(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "made",)

    torch.save([np.int64(1), MakesAFile()], tmp_path / "file")
    with pytest.raises(CzslError, match="not plain lists"):
        load_plain(tmp_path / "file")
    assert not (tmp_path / "made").exists()
