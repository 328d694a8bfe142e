"""The manual's lists must keep up with the code."""

import re
from pathlib import Path

import tosaq
from tosaq.catalog import describe_ops

ROOT = Path(__file__).parents[1]


def test_the_ops_page_is_current():
    lists = (ROOT / "docs/ops.md").read_text().split("\n## ")[1:]
    assert [re.findall("`(.*?)`", each) for each in lists] == list(describe_ops().values())


def test_every_option_is_described():
    page = (ROOT / "docs/options.md").read_text()
    assert [name for name in tosaq.Options.model_fields if f"`{name}`" not in page] == []
