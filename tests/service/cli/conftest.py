import pytest

from service.cli import main
from tests.service.tiny import MODEL, SAMPLES


@pytest.fixture
def tosaq(tmp_path, monkeypatch, capsys):
    """Runs a command line beside dense.tflite and rows.npy, and gives (status, stdout, stderr)."""
    (tmp_path / "dense.tflite").write_bytes(MODEL)
    (tmp_path / "rows.npy").write_bytes(SAMPLES)
    monkeypatch.chdir(tmp_path)

    def run(words, *more):
        try:
            status = main([*words.split(), *map(str, more)])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run
