"""TFLite Micro as a bundle's runtime, for a plain .tflite or for one that Vela compiled."""

from typing import Any

from lowering.firmware import c_text
from lowering.firmware.arena import arena_for, npu_memory
from lowering.firmware.model_file import aligned, read_model
from lowering.firmware.parts import Runtime, filled
from lowering.firmware.resolver import METHODS, used_ops

_CACHE_LINE = 32  # of a Cortex-M; the NPU's driver cleans and invalidates whole lines


def micro_runtime(model: bytes, accelerator: str | None = None) -> Runtime:
    """`accelerator` is the Ethos-U that Vela compiled the model for, if any."""
    parsed = read_model(model)
    arena, ops = arena_for(parsed), used_ops(parsed)
    others = {
        "UINTPTR_MAX > UINT32_MAX /* on a PC */": arena_for(parsed, on_host=True),
        "defined(__ARMCC_VERSION) && !defined(__ARM_FEATURE_MVE)": arena_for(parsed, ["armclang"]),
    }
    cache_bytes = npu_memory(parsed).cache if accelerator else 0
    fields: dict[str, Any] = {
        "model_bytes": len(model),
        "model_words": c_text.words(model),
        "activation_bytes": arena.activations,
        "interpreter_bytes": arena.interpreter,
        "cache_bytes": cache_bytes,
        "op_count": max(len(ops), 1),
        "registrations": "".join(map(_registration, ops)),
    }
    readmes = ["README.md", "ethos-u.md"] if accelerator else ["README.md"]
    sources = ("model_data.c", "invoke.cc", "main.cc")
    alignment = _CACHE_LINE if accelerator else 16
    return Runtime(
        name=f"TFLite Micro with an {accelerator}" if accelerator else "TFLite Micro",
        files={name: filled(f"micro/{name}", fields) for name in sources},
        declarations=filled("micro/model.h", fields),
        readme="\n".join(filled(f"micro/{name}", fields) for name in readmes),
        cmake=filled("micro/CMakeLists.txt", fields),
        arena_bytes=aligned(arena.size, alignment),
        arena_alignment=alignment,
        larger_arenas={
            case: aligned(other.size, alignment)
            for case, other in others.items()
            if other.size > arena.size
        },
        ram_bytes=cache_bytes,
        flash_bytes=len(model),
    )


def _registration(op: str) -> str:
    if op in METHODS:
        return f"  TF_LITE_ENSURE_STATUS(resolver.{METHODS[op]}());\n"
    return f"#error {c_text.string(f'TFLite Micro lacks {op}: add your kernel here')}\n"
