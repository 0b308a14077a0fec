"""NIST's 27 nonlinear problems from both starts, with default settings.

Usage: python benchmarks/nist.py FOLDER, where FOLDER holds NIST's .dat files.
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from nist_models import MODELS, score


def main(folder, *names):
    digits = []
    print("problem    start  digits  in errors")
    for name in names or sorted(MODELS):
        for start in (0, 1):
            found = score(Path(folder), name, start)
            digits.append(max(found[0], 0) if found else 0)
            shown = "{:6.1f}  {:9.1f}".format(*found) if found else "reported as failed"
            print(f"{name:10} {start + 1:5}  {shown}", flush=True)
    passed = np.sum(np.array(digits) >= 4)
    print(f"{passed} of {len(digits)} with 4 digits; mean {np.mean(digits):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
