import pytest
from support.openapi import Api


@pytest.fixture
def api():
    with Api() as started:
        yield started
