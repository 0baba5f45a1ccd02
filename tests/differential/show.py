"""Prints the named cases' inputs and recorded outputs. A name may hold shell wildcards."""

import argparse
import fnmatch
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from differential.catalogue import SUITES
from differential.recording import recorded


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="such as add.rz.f32 or 'div.*-by-zero'")
    parser.add_argument("--ptx", action="store_true", help="print an instruction's kernel instead")
    arguments = parser.parse_args()
    cases = [c for s in SUITES.values() for c in s if fnmatch.fnmatchcase(c.name, arguments.name)]
    for case in cases:
        if arguments.ptx and case.suite == "instructions":
            print(case.ptx())
            continue
        data = recorded(case)
        for row in range(case.count()):
            print(f"{case.name} [{row}]", " -> ".join(case.describe(data, row)))
    return 0 if cases else f"no case is named {arguments.name}"


if __name__ == "__main__":
    sys.exit(main())
