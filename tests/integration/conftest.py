import pytest
from servers import Sandbox


@pytest.fixture
def box(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        yield sandbox
