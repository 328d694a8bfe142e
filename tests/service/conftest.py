import pytest

from tests.service.harness import SECRETS, STEERED, model_digests, serving
from tests.service.tiny import MODEL, SAMPLES


@pytest.fixture(scope="session")
def steered(tmp_path_factory):
    """One service for all tests that leave it as they found it."""
    settings = {"workers": 2, "cores": 4, "environment": SECRETS}
    with serving(tmp_path_factory.mktemp("steered"), STEERED, **settings) as service:
        yield service


@pytest.fixture(scope="session")
def undisturbed(steered):
    """The digests of the tiny model's artifacts, from a job that nothing happened to."""
    digests = model_digests(steered.wait(steered.submit(MODEL, SAMPLES)))
    assert len(digests) == 3
    return digests
