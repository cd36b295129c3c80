"""Tests run on eight CPU devices, with a cache of their own and no search for accelerators."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # Tests mostly wait for LLVM.
for launcher in ("OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"):
    os.environ.pop(launcher, None)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_configure(config):
    os.environ["SCALELAB_CACHE"] = cache = tempfile.mkdtemp(prefix="scalelab-tests-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))

    from lab.train import machine

    machine.configure(mesh_size=8)


@pytest.fixture(scope="session")
def text_file(tmp_path_factory):
    from tests.support import prose

    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text(prose(200_000), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def corpus(text_file):
    from tests.support import corpus_of

    return corpus_of(text_file)


@pytest.fixture(scope="session")
def reference():
    """The folder of published tables and books. Without it, a test fails."""
    return Path(os.environ["SCALELAB_REFERENCE"])


@pytest.fixture
def open_page():
    """Opens a page in Chromium, where its images must load, with no error and no request."""
    from playwright.sync_api import sync_playwright

    def open_page(path):
        page = browser.new_page(offline=True)
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request))
        page.goto(path.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield open_page
    assert not faults
