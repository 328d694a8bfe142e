"""Says which of the options that were set can have no effect on this model."""

from collections.abc import Iterator

from tosaq.backends import BACKENDS
from tosaq.compile.context import PassContext
from tosaq.compile.job import Job


def warn_about_idle_options(context: PassContext, is_calibrated: bool) -> None:
    reasons = dict(reversed(list(_reasons(context, is_calibrated))))  # the first one speaks
    for name in context.options.model_dump(exclude_defaults=True):
        if name in reasons:
            context.warn(
                "option_ignored", f"The option {name} has no effect, as {reasons[name]}.", None
            )


def _reasons(context: PassContext, is_calibrated: bool) -> Iterator[tuple[str, str]]:
    job, source, options = context.samples.job, context.source, context.options
    is_integer, rounds_weights = context.candidate.is_integer, context.plan and context.plan.weights
    own_scheme = {"int8": "int8", "int16": "int16x8"}.get(source.dtype or "")
    uncalibrated = "the model has ranges of its own" if is_integer else "float32 only lowers"
    yield from source.file.idle_options.items()
    yield from _on_this_backend(context, None if is_calibrated else uncalibrated)
    if not rounds_weights:
        yield "weight_bits", "no weights are in float" if is_integer else uncalibrated
    if not is_calibrated:
        yield "effort", uncalibrated
        if not (rounds_weights and any(rule.weight_bits for rule in options.rules)):
            yield "rules", uncalibrated
    if not (is_integer or own_scheme):
        yield "rounding", uncalibrated
    widens_float_parts = is_calibrated and options.scheme == "int16x8"
    if own_scheme not in (None, options.scheme) and not widens_float_parts:
        yield "scheme", "the file keeps its own codes"
    if not source.imported.states:
        yield "stateful", "the model has no fused recurrent layer"
    yield from _on_these_samples(job)


def _on_these_samples(job: Job) -> Iterator[tuple[str, str]]:
    sent = [data for data in (job.calibration, job.evaluation) if data]
    if not any(data.holds_images for data in sent):
        yield "preprocess", "no images were sent"
    if not any(data.holds_tables for data in sent):
        yield from ((name, "no table was sent") for name in ("columns", "label_column"))
    if not any(data.sample_rate for data in sent):
        yield "sample_rate", "no sound was sent"
    if not job.evaluation:
        yield "classes", "only evaluation data has labels"


def _on_this_backend(
    context: PassContext, why_weights_stay: str | None
) -> Iterator[tuple[str, str]]:
    backend = context.candidate.backend
    for kind in BACKENDS:
        if not isinstance(backend, kind):
            yield from kind.own_options.items()
    if "firmware" not in backend.sections:
        yield "c_name", f"the target {backend.name} gives no firmware"
    if backend.weight_coding == "int8":
        why_weights_stay = why_weights_stay or "this target takes 8 bits for each weight"
    if why_weights_stay:
        yield "minimize", why_weights_stay
        for name in ("max_flash_kib", "max_cycles"):
            yield name, f"{why_weights_stay}. The limit is only checked"
