import os
import shutil
from contextlib import ExitStack

import pytest

from policyengine import Engine
from tests.approvers.support import SCHEMAS, write_deployment

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    assert path, "CI must install chromium"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def ran():
    """The arguments of each call that reached a handler."""
    return []


@pytest.fixture
def load(tmp_path, ran):
    """Makes engines that share one store, as the processes of a deployment do."""

    def handler(**args):
        ran.append(args)
        return "done"

    with ExitStack() as stack:

        def load(approver=None, clock=None, **sections):
            handlers = dict.fromkeys(SCHEMAS, handler)
            config = write_deployment(tmp_path, **sections)
            return stack.enter_context(Engine.load(config=config, handlers=handlers, approver=approver, clock=clock))

        yield load
