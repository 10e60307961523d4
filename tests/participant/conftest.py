import pytest
from preprocessed import Phantom


@pytest.fixture
def phantom(tmp_path):
    return Phantom(tmp_path)
