from itertools import count

import pytest

from tests.reporting.support import write_run


@pytest.fixture
def add_run(tmp_path):
    numbers = count()
    return lambda *changes, **options: write_run(tmp_path / "runs" / str(next(numbers)), *changes, **options)
