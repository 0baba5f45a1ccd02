"""Explains how a case's outputs differ from the recorded ones."""

SHOWN = 12


def differences(case, expected, actual):
    """Return the first rows that disagree, as text; it is empty if there are none."""
    wrong = [] if expected == actual else case.wrong(expected, actual)
    if not len(wrong):
        return ""
    lines = [f"{case.name}: {len(wrong)} of {case.count()} rows differ from the recording"]
    for row in wrong[:SHOWN]:
        inputs, want = case.describe(expected, row)
        lines.append(f"[{row}] {inputs}  expected {want}  actual {case.describe(actual, row)[1]}")
    return "\n".join(lines)
