"""Converts seeded random graphs, and holds each result against TensorFlow.

python scripts/random_graphs.py 0-999 1234
"""

import argparse
import os
import sys
import tempfile
import traceback
from pathlib import Path


def seeds(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="+", type=seeds, help="a seed, or FIRST-LAST")
    chosen = [seed for each in parser.parse_args().seeds for seed in each]
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.generated.case import make_case
    from tests.generated.checks import faults

    faulty = []
    for seed in chosen:
        with tempfile.TemporaryDirectory() as folder:
            case = None
            try:
                found = faults(case := make_case(seed, Path(folder)))
            except Exception:
                found = [traceback.format_exc(-4, chain=False)]
        print(f"{'FAULT' if found else 'ok'} {seed} {case}", *found, sep="\n    ", flush=True)
        faulty += [seed] * bool(found)
    print(f"{len(faulty)} of {len(chosen)} graphs have faults:", *faulty)
    return bool(faulty)


if __name__ == "__main__":
    sys.exit(main())
