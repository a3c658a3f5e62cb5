import threading
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import requests

from czsl.preparation import downloads
from czsl.prepare import main
from tests.preparation.server import FileServer


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """A test that forgets to replace a default address fails before any connection is made."""
    send = requests.Session.send

    def guarded(session, request, **options):
        if urlsplit(request.url).hostname != "127.0.0.1":
            pytest.fail(f"A test tried to reach {request.url}")
        return send(session, request, **{**options, "proxies": {}})

    monkeypatch.setattr(requests.Session, "send", guarded)


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between retries, recorded instead of slept."""
    seconds = []
    monkeypatch.setattr(downloads, "time", SimpleNamespace(sleep=seconds.append))
    return seconds


@pytest.fixture
def server():
    with FileServer() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.002,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def command(tmp_path, capsys):
    """Runs `python -m czsl.prepare` in this process, and returns what it printed."""

    def run(*arguments):
        capsys.readouterr()
        main([f"data_dir={tmp_path / 'data'}", f"cache_dir={tmp_path / 'cache'}", *arguments])
        return "".join(capsys.readouterr())

    return run
