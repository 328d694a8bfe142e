import pytest

from tests.tosaq.models import uneven_cnn


@pytest.fixture(scope="session")
def cnn(tmp_path_factory):
    return uneven_cnn(tmp_path_factory.mktemp("cnn") / "cnn.tflite")


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    return uneven_cnn(tmp_path_factory.mktemp("classifier") / "classifier.tflite", classes=5)
