"""The report's `remedies`."""

from typing import Any

from tosaq.search.passes import Choice


def remedies_section(choice: Choice) -> list[dict[str, Any]]:
    """Without those that a budget took back."""
    return [
        {
            "name": each.remedy.name,
            "detail": each.remedy.detail,
            "why": each.why,
            "gain_db": each.gain_db,
            "cost": each.cost,
        }
        for each in choice.remedies
        if each.remedy.is_in(choice.candidate)
    ]
