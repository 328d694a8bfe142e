"""Says which of the options that were set can have no effect on this model."""

from tosaq.stages.conversion import Conversion


def warn_about_idle_options(
    conversion: Conversion, is_calibrated: bool, rounds_weights: bool
) -> None:
    job, source = conversion.job, conversion.source
    own_scheme = {"int8": "int8", "int16": "int16x8"}.get(source.dtype or "")
    uncalibrated = "the model has ranges of its own" if job.is_integer else "float32 only lowers"
    sent = [data for data in (job.calibration, job.evaluation) if data]
    no_npu = not job.npu and "only Vela's figures for an Ethos-U say what a model needs"
    stays = not is_calibrated and uncalibrated
    stays = stays or (job.gives_tflite and not job.npu and "our .tflite has 8 bits for each weight")
    only_checked = stays and f"{stays}. The limit is only checked"
    rules_set_widths = rounds_weights and any(rule.weight_bits for rule in job.options.rules)
    reasons = {
        "max_flash_kib": only_checked,
        "max_cycles": no_npu or only_checked,
        "max_sram_kib": no_npu,
        "minimize": (job.options.minimize == "cycles" and no_npu) or stays,
        "weight_bits": not rounds_weights
        and ("no weights are in float" if job.is_integer else uncalibrated),
        "effort": not is_calibrated and uncalibrated,
        "rules": not (is_calibrated or rules_set_widths) and uncalibrated,
        "rounding": not (job.is_integer or own_scheme) and uncalibrated,
        "scheme": own_scheme not in (None, job.options.scheme)
        and not (is_calibrated and job.options.scheme == "int16x8")
        and "the file keeps its own codes",
        "import_check": not job.is_saved_model and "a .tflite is compared with LiteRT anyway",
        "vela": not job.npu and "the target is no Ethos-U",
        "cpu_fallback": not job.npu and "the target is no Ethos-U",
        "tags": not job.is_saved_model and "a .tflite has none",
        "stateful": not source.imported.states and "the model has no fused recurrent layer",
        "preprocess": not any(data.holds_images for data in sent) and "no images were sent",
    }
    for name in job.options.model_dump(exclude_defaults=True):
        if reason := reasons.get(name):
            job.warn("option_ignored", f"The option {name} has no effect, as {reason}.")
