"""Rewrites the lists at the end of docs/ops.md from the importers' tables."""

import textwrap
from pathlib import Path

from tosaq.catalog import describe_ops

TITLES = {"tensorflow": "SavedModel", "tflite": "TFLite", "onnx": "ONNX"}

page = Path(__file__).parents[1] / "docs" / "ops.md"
text = page.read_text().partition("\n## ")[0]
for source, names in describe_ops().items():
    text += f"\n## {TITLES[source]}\n\n{textwrap.fill(', '.join(f'`{n}`' for n in names), 100)}\n"
page.write_text(text)
