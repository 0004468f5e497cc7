"""Fixtures that several packages' tests share."""

import os
import shutil
from contextlib import ExitStack
from threading import Thread

import pytest


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Features of test recordings stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        folder = str(tmp_path_factory.mktemp("assets"))
        patch.setenv("HF_ASSETS_CACHE", folder)
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", folder)
        patch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", folder, raising=False)
        yield


@pytest.fixture
def served():
    """A function that serves an app on this machine for the length of the test, and returns its address."""
    import uvicorn

    from moe_core.pages.serving import listen

    with ExitStack() as stack:

        def serve(app):
            listening = stack.enter_context(listen(0, 0))
            server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
            thread = Thread(target=server.run, args=[[listening]])
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return f"http://127.0.0.1:{listening.getsockname()[1]}"

        yield serve


@pytest.fixture
def open_page(served):
    """A function that opens an app or an address in a new tab. A script error or a request elsewhere fails the test."""
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")) and not os.environ.get("CI"):
        pytest.skip("chromium is not on the PATH")

    faults = []
    flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream", "--disable-background-networking"]
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=chromium, args=flags).new_context()
        context.on("weberror", lambda event: faults.append(event.error))
        context.on("request", lambda request: "://127.0.0.1:" in request.url or faults.append(request.url))

        def open_(target):
            page = context.new_page()
            page.goto(target if isinstance(target, str) else served(target))
            return page

        yield open_
    assert faults == []
