"""Sequences of candidates whose weights cost less and less."""

from collections import Counter
from dataclasses import replace

from tosaq.backends.costs import Costs
from tosaq.compile.candidate import Candidate
from tosaq.compile.coarsening import Coarsening
from tosaq.compile.compiler import Compiler
from tosaq.search.bisection import Path

_COUNTS_A_BIT = 32  # one count is then 0.2 dB of the weights' error, and 0.4% of their 8-bit size
_INT4_COUNTS, _INT4_STRIDE = 128, 32
# Of the best layer's cycles for a bit. It keeps the others 3 bits finer, as Vela's figures by layer
# are not the whole truth: a layer's weights may be fetched while the layer before it runs.
_LEAST_WORTH = 1 / 64


def for_flash(start: Candidate, compiler: Compiler) -> Path:
    if start.backend.weight_coding == "entropy":
        return _coarser(start, Coarsening(to_int4=False, amount=0), compiler)
    length = _INT4_COUNTS if start.stores_int4 else 0

    def at(count: int) -> Candidate:
        share = Coarsening(to_int4=True, amount=count / _INT4_COUNTS)
        return replace(start, coarsening=share) if count else start

    return Path(length, _INT4_STRIDE, at)


def for_cycles(start: Candidate, fine: Costs, coarse: Costs, compiler: Compiler) -> Path:
    """From a point of `for_flash` on. The two costs show where bytes saved are cycles."""
    cycles, size = Counter[str](), Counter[str]()
    for sign, costs in ((1, fine), (-1, coarse)):
        for each in costs.layers:
            cycles[each["name"]] += sign * each["cycles"]
            size[each["name"]] += sign * each["weight_bytes"]
    worths = {}
    if gaining := (+cycles).keys() & (+size).keys():
        # By the cycles at stake, so that a small layer's accident does not set the scale.
        usual = sum(cycles[k] ** 2 / size[k] for k in sorted(gaining))
        usual /= sum(cycles[k] for k in gaining)
        worths = {
            name: min(max(cycles[op.layer] / max(size[op.layer], 1) / usual, _LEAST_WORTH), 1)
            for name, op in compiler.model(start).layers.items()
        }
    saved = start.coarsening.amount if start.coarsening else 0
    return _coarser(start, Coarsening(False, 0, saved, tuple(worths.items())), compiler)


def _coarser(start: Candidate, how: Coarsening, compiler: Compiler) -> Path:
    plan = compiler.plan(replace(start, coarsening=None))
    length = int(compiler.coarsener(start, plan).steps(how, plan).most_saved * _COUNTS_A_BIT)

    def at(count: int) -> Candidate:
        coarsening = replace(how, amount=count / _COUNTS_A_BIT)
        return replace(start, coarsening=coarsening) if count else start

    return Path(length, _COUNTS_A_BIT, at)
