import random

import pytest

from czsl.preparation.config import DownloadSettings
from czsl.preparation.downloads import download
from czsl.utils.errors import CzslError

CONTENT = random.Random(0).randbytes(400_000)


def fetch(address, folder, retries=2):
    return download(address, DownloadSettings(dir=folder, retries=retries)).read_bytes()


def test_a_file_is_fetched_once(server, tmp_path):
    address = server.offer("a.zip", CONTENT)
    assert fetch(address, tmp_path) == fetch(address, tmp_path) == CONTENT
    assert server.requests == [("a.zip", None)]


def test_a_busy_server_is_retried_with_growing_pauses(server, tmp_path, waits):
    server.faults = [503, 429]
    assert fetch(server.offer("a.zip", CONTENT), tmp_path) == CONTENT
    assert waits == [1, 2]


def test_cut_off_transfers_resume_for_as_long_as_they_advance(server, tmp_path):
    server.faults = ["cut"] * 3
    assert fetch(server.offer("a.zip", CONTENT), tmp_path, retries=1) == CONTENT
    assert [wanted for _, wanted in server.requests] == [None, "bytes=200000-", "bytes=300000-", "bytes=350000-"]


@pytest.mark.parametrize(
    ("fault", "content"), [(None, CONTENT), ("no ranges", CONTENT), (None, CONTENT[::-1])], ids=["same", "whole", "new"]
)
def test_a_second_run_finishes_the_file_that_the_server_has_then(server, tmp_path, fault, content):
    server.faults = ["cut", fault]
    with pytest.raises(CzslError, match=r"cut off\. Run the command again to go on from byte 200,000"):
        fetch(server.offer("a.zip", CONTENT), tmp_path, retries=0)
    assert not list(tmp_path.glob("*.zip"))
    assert fetch(server.offer("a.zip", content), tmp_path, retries=0) == content
    assert server.requests[-1] == ("a.zip", "bytes=200000-")


@pytest.mark.parametrize("surplus", [b"", b"x"])
def test_a_part_that_is_whole_or_too_long_is_settled(server, tmp_path, surplus):
    address = server.offer("a.zip", CONTENT)
    file = download(address, DownloadSettings(dir=tmp_path))
    file.rename(f"{file}.part").write_bytes(CONTENT + surplus)
    assert fetch(address, tmp_path) == CONTENT
    assert len(server.requests) == (3 if surplus else 2)


@pytest.mark.parametrize(
    ("faults", "message", "tries"), [([404], "404", 1), ([500] * 9, "500", 3), ([], "sent a web page", 1)]
)
def test_a_failure_names_the_address_and_the_way_round(server, tmp_path, faults, message, tries):
    server.faults = list(faults)
    with pytest.raises(CzslError, match=rf"a\.zip.*{message}.*archives=FILE"):
        fetch(server.offer("a.zip", b"\n<!DOCTYPE html><title>Quota exceeded</title>"), tmp_path)
    assert len(server.requests) == tries
    assert not list(tmp_path.glob("*.zip*part")) + list(tmp_path.glob("*.zip"))
