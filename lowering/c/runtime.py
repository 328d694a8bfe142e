"""A compiled model as the runtime of firmware.zip."""

from importlib import resources

from lowering.c.program import ALIGNMENT, Program
from lowering.firmware import Runtime


def c_runtime(program: Program, with_files: bool = True) -> Runtime:
    """Without its files it still tells its memory, which is all that a search asks."""
    return Runtime(
        name="any C99 compiler",
        files=program.files() if with_files else {},
        readme=(resources.files(__package__) / "templates" / "README.md.in").read_text(),
        arena_bytes=program.arena_bytes,
        arena_alignment=ALIGNMENT,
        flash_bytes=program.flash_bytes,
    )
