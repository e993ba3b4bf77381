import pytest

from tests.chaos.story import Story


@pytest.fixture
def story():
    return Story()
