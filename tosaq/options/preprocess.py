"""The option `preprocess`."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from tosaq.options.strict import Strict


class Preprocess(Strict):
    """How image files become samples: (pixel * scale - mean) / std, for pixels of 0 to 255."""

    resize: Literal["stretch", "crop", "pad", "none"] = Field(
        description="Fit to the input by stretching, a centre crop, black borders, or not at all."
    )
    scale: float = Field(description="Multiplies pixels: 1 keeps them, 0.00392157 gives 0 to 1.")
    mean: list[float] = Field([0.0], min_length=1, description="One value, or one a channel.")
    std: list[Annotated[float, Field(gt=0)]] = Field(
        [1.0], min_length=1, description="One value, or one a channel."
    )
    channels: Literal["rgb", "bgr", "grey"] = Field(description="The model's channel order.")
    classes: list[str] = Field(
        [], description="Names of the images' folders, in the order of the model's scores."
    )

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _take_a_lone_number(cls, given: object) -> object:
        return [given] if isinstance(given, int | float) else given
