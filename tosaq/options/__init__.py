"""The options of a job, shared by the request, the command line and the library."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, model_validator

from ir.errors import TosaqError
from tosaq.options.fixed_value import FixedValue
from tosaq.options.preprocess import Preprocess
from tosaq.options.strict import Strict
from tosaq.options.vela import VelaOptions

Size = Annotated[int, Field(ge=1, lt=2**31)]
Decibels = Annotated[float, Field(gt=0, le=120)]
Kibibytes = Annotated[float, Field(gt=0, lt=2**31)]
WeightBits = Annotated[int, Field(ge=2, le=8)]
Name = Annotated[str, Field(coerce_numbers_to_str=True)]  # of a column or a class
HIGHEST_SAMPLE_RATE = 768_000
SAMPLE_OPTIONS = ("preprocess", "columns", "label_column", "sample_rate", "classes")
"""The options that say how files become samples."""
TargetName = Literal[
    "tosa",
    "c",
    "tflite",
    "ethos-u85",
    "ethos-u55",
    "ethos-u65",
    "ethos-u55-32",
    "ethos-u55-64",
    "ethos-u55-128",
    "ethos-u55-256",
    "ethos-u65-256",
    "ethos-u65-512",
    "ethos-u85-128",
    "ethos-u85-256",
    "ethos-u85-512",
    "ethos-u85-1024",
    "ethos-u85-2048",
]


class Rule(Strict):
    """Overrides for the layers that it matches. Where rules overlap, the later one wins."""

    match: str = Field(description="A layer's name or #id, an op type, or a pattern with * and ?.")
    precision: Literal["int8", "int16"] | None = Field(None, description="Of the layer's output.")
    weights: Literal["per_channel", "per_tensor"] | None = Field(
        None, description="One weight scale for each output channel, or one for all."
    )
    range: Literal["minmax", "least_error"] | None = Field(
        None, description="How the output's range is chosen."
    )
    weight_bits: WeightBits | None = Field(
        None, description="The width of the layer's weights, which a budget then leaves alone."
    )

    @model_validator(mode="after")
    def _sets_something(self) -> "Rule":
        if not (self.precision or self.weights or self.range or self.weight_bits):
            raise ValueError("a rule needs 'precision', 'weights', 'range' or 'weight_bits'")
        return self


class StatePair(Strict):
    """An output that is fed back into an input. The two share one scale."""

    input: str = Field(description="The input's name.")
    output: str = Field(description="The output's name.")


class Options(Strict):
    """Everything that a user can ask of a job."""

    scheme: Literal["auto", "int8", "int16x8", "float32"] = Field(
        "auto",
        description="auto is int8, with remedies where that is not good. float32 only lowers.",
    )
    effort: Literal["balanced", "fast", "best"] = Field(
        "balanced",
        description="fast is min/max; best tries every method and keeps what helps.",
    )
    min_sqnr_db: Decibels | Annotated[dict[str, Decibels], Field(min_length=1)] | None = Field(
        None, description="Widen tensors to int16 until every output, or each named one, has it."
    )
    max_top1_drop: float | None = Field(
        None,
        ge=0,
        le=100,
        description="Widen until top-1 falls by at most these points. Needs evaluation labels.",
    )
    max_flash_kib: Kibibytes | None = Field(
        None, description="Give the most accurate model that fits this flash, or file size."
    )
    max_sram_kib: Kibibytes | None = Field(
        None, description="Give the most accurate model that the target runs in this RAM."
    )
    max_cycles: Annotated[int, Field(ge=1, lt=2**53)] | None = Field(
        None, description="Give the most accurate model that an Ethos-U runs in these cycles."
    )
    minimize: Literal["flash", "cycles"] | None = Field(
        None, description="Give the cheapest model that meets the accuracy goal."
    )
    weight_bits: WeightBits = Field(
        8, description="The width of the weights. At 4 or fewer, TOSA stores them as int4."
    )
    target: TargetName = Field(
        "tosa",
        description="Any TOSA 1.0 consumer, plain C or a .tflite for any chip, or an Ethos-U.",
    )
    cpu_fallback: bool = Field(
        False, description="Go through a .tflite, so that the CPU runs what the Ethos-U lacks."
    )
    vela: VelaOptions | None = Field(None, description="The board that Vela compiles for.")
    c_name: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,23}$")] = Field(
        "tosaq", description="The prefix of the firmware's C names, so that two models can link."
    )
    signature: str | None = Field(
        None,
        description="The signature to convert: serving_default, or the only one, if not given.",
    )
    tags: list[str] = Field(["serve"], description="The tags of the SavedModel's graph.")
    input_shapes: dict[str, list[Size]] = Field(
        {}, description="Whole shapes by input name, for dimensions that the model leaves open."
    )
    fixed_inputs: dict[str, FixedValue] = Field(
        {}, description="Inputs to make constants, by name: a number, a truth value or a list."
    )
    inputs: list[str] = Field([], description="Tensor or layer names to start the graph at.")
    outputs: list[str] = Field([], description="Tensor or layer names to cut the graph at.")
    states: list[StatePair] = Field(
        [], description="Inputs that take an output of the call before, and start at zero."
    )
    channels_last: bool = Field(
        False, description="Give a channels-first model a channels-last interface."
    )
    per_channel_inputs: list[str] = Field(
        [], description="Inputs whose channels each get a scale and an offset of their own."
    )
    rules: list[Rule] = Field([], description="Ordered overrides by layer name or op type.")
    passes: dict[str, Literal["enabled", "disabled", "fallback"]] = Field(
        {}, description="States by pass name. A fallback pass that fails is rolled back."
    )
    rounding: Literal["auto", "single", "double"] = Field(
        "auto", description="Of RESCALE. auto follows the source's reference kernels."
    )
    verify_samples: Literal["auto"] | Annotated[int, Field(ge=0)] = Field(
        "auto",
        description="Samples to judge on: all the evaluation data, or else some held out; 0 skips.",
    )
    import_check: bool = Field(
        True, description="Check the import against the format's own runtime, where allowed."
    )
    stateful: bool | None = Field(
        None,
        description="Carry a fused LSTM's, RNN's or SVDF's state from call to call. By default, "
        "where it takes one step a call.",
    )
    check_passes: bool = Field(
        False, description="Evaluate the graph around each pass that should keep its meaning."
    )
    preprocess: Preprocess | None = Field(
        None, description="How to turn image files into samples. Never guessed."
    )
    columns: list[Name] = Field(
        [], description="The columns of a CSV file to feed, in order: names, or numbers from 1."
    )
    label_column: Name | None = Field(
        None, description="The column of a CSV file that holds labels, if it is not 'label'."
    )
    sample_rate: Annotated[int, Field(ge=1, le=HIGHEST_SAMPLE_RATE)] | None = Field(
        None, description="The model's rate in Hz, to which WAV files are resampled."
    )
    classes: list[Name] = Field(
        [], description="The names that labels and folders use, in the order of the model's scores."
    )

    @property
    def class_names(self) -> list[str]:
        return self.classes or (self.preprocess.classes if self.preprocess else [])

    @property
    def shapes_the_interface(self) -> bool:
        return bool(self.states or self.channels_last or self.per_channel_inputs)

    @property
    def has_goal(self) -> bool:
        return (self.min_sqnr_db, self.max_top1_drop) != (None, None)

    @property
    def has_budget(self) -> bool:
        return any((self.max_flash_kib, self.max_sram_kib, self.max_cycles, self.minimize))

    @property
    def fewest_weight_bits(self) -> int:
        return min([self.weight_bits, *(rule.weight_bits or 8 for rule in self.rules)])

    @model_validator(mode="after")
    def _has_codes_to_spare(self) -> "Options":
        if self.scheme == "float32" and self.has_budget:
            raise ValueError("a budget is met by quantizing, so the scheme cannot be float32")
        return self

    @model_validator(mode="after")
    def _orders_its_classes_once(self) -> "Options":
        if self.preprocess and self.preprocess.classes not in ([], self.class_names):
            raise ValueError("classes and preprocess.classes differ: give only one of them")
        return self

    @model_validator(mode="after")
    def _can_judge_its_goal(self) -> "Options":
        if self.verify_samples == 0 and self.has_goal:
            raise ValueError("a goal is judged by verification, so verify_samples cannot be 0")
        return self


_WITH_SEVERAL_FORMS = ("min_sqnr_db", "verify_samples")
_WRONG_FORM = ("_type", "literal_error")


class InvalidOptions(TosaqError):
    """`fields` says what is wrong with each, by its dotted path, such as `rules.0.match`."""

    def __init__(self, fields: Mapping[str, str]) -> None:
        super().__init__("invalid_options", "; ".join(f"{k}: {v}" for k, v in fields.items()))
        self.fields = dict(fields)


def parse_options(given: Options | Mapping[str, Any] | str | None) -> Options:
    """Options from a mapping or JSON text, or the refusal `invalid_options`."""
    try:
        if isinstance(given, str):
            return Options.model_validate_json(given)
        return Options.model_validate(given or {})
    except ValidationError as error:
        raise InvalidOptions(_by_field(error.errors())) from None


def check_goal(options: Options, has_own_goal: bool = False) -> None:
    """These checks depend on the library's argument `goal`, so `Options` cannot make them."""
    if has_own_goal and options.verify_samples == 0:
        raise InvalidOptions({"verify_samples": "a goal is judged by verification, so not 0"})
    if options.minimize and not (has_own_goal or options.has_goal):
        needs = "it needs a goal to stop at: set min_sqnr_db or max_top1_drop"
        raise InvalidOptions({"minimize": needs})


def _by_field(problems: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Pydantic faults each form that an option may take. The one that was meant speaks."""
    found: dict[str, str] = {}
    for problem in sorted(problems, key=lambda each: each["type"].endswith(_WRONG_FORM)):
        path = [str(step) for step in problem["loc"]]
        is_choice = len(path) > 1 and path[0] in _WITH_SEVERAL_FORMS
        field = ".".join([path[0], *path[2:]] if is_choice else path) or "options"
        if not (is_choice and any(key.partition(".")[0] == path[0] for key in found)):
            text = problem["msg"].removeprefix("Value error, ")
            text = text.replace("Input should", "it should").replace(
                "Field required", "it is missing"
            )
            found.setdefault(field, text)
    return found
