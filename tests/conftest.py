import os
from pathlib import Path

import pytest

os.environ["NIPYPE_NO_ET"] = "1"
os.environ["BIDS_MRGAN_OFFLINE"] = "1"


@pytest.fixture(scope="session")
def shared():
    """The folder of real sample data beside the checkout. Tests that need it skip without it, but never in CI."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no sample data in {folder}")
    return folder
