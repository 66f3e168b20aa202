import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from underwater_detect.core.errors import MissingExtraError
from underwater_detect.simulation.scenes import create_demo_dive
from underwater_detect.slam.install import check_installed

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_directory():
    directory = Path(os.environ.get("UNDERWATER_DETECT_DATA", "/nowhere"))
    if not directory.is_dir():
        pytest.skip("needs the public data; set UNDERWATER_DETECT_DATA (docs/development.md)")
    return directory


@pytest.fixture(scope="session")
def orbslam3():
    try:
        check_installed()
    except MissingExtraError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def dive_views():
    """24 rendered 640×360 frames with four fish."""
    return list(create_demo_dive().views(24))


@pytest.fixture
def run_cli(capfd):
    """A function that runs a command, asserts its exit status, and returns stdout and stderr."""
    from underwater_detect.cli.main import main  # the GPU tests run without its dependencies

    def run_command(*arguments, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        output = "".join(capfd.readouterr())
        assert exit_info.value.code == status, output
        return output

    return run_command


@pytest.fixture
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    if not shutil.which("chromedriver"):
        pytest.skip("needs chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--disable-background-networking"):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver
