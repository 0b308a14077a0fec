"""NIST's 27 nonlinear problems from both starts and from none, with default settings.

Usage: python benchmarks/nist.py FOLDER, where FOLDER holds NIST's .dat files.
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from nist_models import MODELS, score


def main(folder, *names):
    digits = {True: [], False: []}
    print("problem    start  digits  in errors")
    for name in names or sorted(MODELS):
        for start in (0, 1, None):
            found = score(Path(folder), name, start)
            digits[start is None].append(max(found[0], 0) if found else 0)
            shown = "{:6.1f}  {:9.1f}".format(*found) if found else "reported as failed"
            print(f"{name:10} {'none' if start is None else start + 1:>5}  {shown}", flush=True)
    for blind, found in digits.items():
        passed, kind = np.sum(np.array(found) >= 4), "no start" if blind else "starts"
        print(f"{kind}: {passed} of {len(found)} with 4 digits; mean {np.mean(found):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
