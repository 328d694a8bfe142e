"""The option `vela`. Its fields are those of `lowering.targets.vela_settings.VelaSettings`."""

from typing import Annotated, Literal

from pydantic import Field

from tosaq.options.strict import Strict

_MOST_INI_CHARACTERS = 1 << 16  # Arm's own file, with all its comments, has a tenth of this
_LARGEST_ARENA = 1 << 32  # all that an Ethos-U55 can address

_Name = Annotated[str, Field(min_length=1, max_length=128)]


class VelaOptions(Strict):
    """The board that Vela compiles for. Without these, it assumes Arm's default for the NPU."""

    system_config: _Name | None = Field(
        None,
        description="The clock and the memories: a System_Config of Arm's vela.ini or of `ini`.",
    )
    memory_mode: _Name | None = Field(
        None,
        description="Where weights and activations lie: a Memory_Mode of Arm's vela.ini or of "
        "`ini`, such as Shared_Sram.",
    )
    optimise: Literal["performance", "size"] = Field(
        "performance", description="Whether Vela seeks the fewest cycles or the least SRAM."
    )
    arena_cache_size: int | None = Field(
        None,
        ge=0,
        le=_LARGEST_ARENA,
        description="The bytes of SRAM that Vela may use to gain speed, in place of the memory "
        "mode's figure.",
    )
    ini: str | None = Field(
        None,
        max_length=_MOST_INI_CHARACTERS,
        description="The text of a vendor's Vela configuration file. If it has just one "
        "System_Config or Memory_Mode, that one is used.",
    )
