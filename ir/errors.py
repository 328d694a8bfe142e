"""The exceptions that a job can end in."""


class TosaqError(Exception):
    """A refusal: `code` is stable, and `detail` names the cause and the way out."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code, self.detail = code, detail

    def __str__(self) -> str:
        return self.detail


class InvalidOp(Exception):
    """Operands or attributes that an op cannot take. Its catcher knows the layer to name."""


class Unsupported(Exception):
    """A sound op that cannot be converted. Its catcher knows the layer to name."""
