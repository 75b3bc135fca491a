import os
import threading

import pytest

from program import Service, sigcast
from sites import Site


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("SIGCAST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure here: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def workdir(tmp_path, tmp_path_factory, monkeypatch):
    """Each test runs in a directory of its own, which holds the key pair `k`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    sigcast("keygen k")
    yield
    Service.kill_all()


@pytest.fixture
def site():
    with Site(("127.0.0.1", 0), Site.Handler) as server:
        server.url = f"http://me:hunter2@127.0.0.1:{server.server_port}/l.list?token=hunter2"
        server.trust = f"--trust '{server.url}' --root root.pub"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
