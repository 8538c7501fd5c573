import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import gnnrun  # noqa: F401  (lets `import dgl` work)

# Most tests compare numbers exactly, which holds only on the CPU. `make gpu` makes the GPU visible.
if not os.environ.get("GNNRUN_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

settings.register_profile(
    "quick",
    max_examples=30,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")

DATA_DIR = os.environ.get("GNNRUN_DATA_DIR") and Path(os.environ["GNNRUN_DATA_DIR"]).resolve()
UNREACHABLE_URL = "http://127.0.0.1:9"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Use an empty working directory, no W&B account, and only servers that the test starts."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_BASE_URL", UNREACHABLE_URL)
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "wandb-config"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("GNNRUN_MIRROR", UNREACHABLE_URL)
    monkeypatch.setenv("GNNRUN_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent))


@pytest.fixture
def real_data(monkeypatch):
    """A function that returns a real data set's directory, or skips the test."""

    def require_dataset(name):
        if not DATA_DIR or not (DATA_DIR / name).is_dir():
            pytest.skip(f"{name} is not in GNNRUN_DATA_DIR")
        monkeypatch.setenv("GNNRUN_DATA_DIR", str(DATA_DIR))
        return DATA_DIR / name

    return require_dataset


@pytest.fixture(params=["auto", "dgl"])
def backend(request):
    from gnnrun import ops

    with ops.use_backend(request.param):
        yield request.param


@pytest.fixture
def diagnostics():
    """The list of the diagnostics that the test emits outside any collector of gnnrun's."""
    from gnnrun.diagnostics import collect_diagnostics

    with collect_diagnostics() as collected:
        yield collected


@pytest.fixture
def pyg():
    """The ``torch_geometric`` package."""
    from scripts.pyg_compatibility import import_pyg

    return import_pyg()


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process: ``(exit code, standard output, standard error)``."""
    from gnnrun.cli import main

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def browse():
    """Opens a page in headless Chromium. An error, a dialog or any other request fails."""
    from playwright.sync_api import sync_playwright

    program = find_program("chromium", "chromium-browser", "google-chrome")
    errors = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])

        def open_page(path):
            address, page = Path(path).resolve().as_uri(), browser.new_page(offline=True)
            page.on("pageerror", errors.append)
            page.on("dialog", lambda dialog: errors.append(dialog) or dialog.dismiss())
            page.on(
                "console", lambda message: message.type != "error" or errors.append(message.text)
            )
            page.on(
                "request", lambda r: r.url.startswith((address, "data:")) or errors.append(r.url)
            )
            page.goto(address)
            return page

        yield open_page
        browser.close()
    assert not errors


def find_program(*names):
    """Return the first of ``names`` on the PATH. Without one, skip the test; in CI, fail it."""
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
