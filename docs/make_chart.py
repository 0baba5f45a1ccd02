"""Draws launch.svg from the first table of performance.md. Needs matplotlib."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parent
ROW = r"(?m)^\| ([^|]+) \| (yes|no) \| [\d.]+ \| ([\d.]+) \|"
# Each library at its best.
SHOWN = ("C, ", "pycudadrv, plain", "cuda.bindings", "cuda.core, raw", "CuPy")

page = re.sub("[*`]", "", (DOCS / "performance.md").read_text("utf-8"))
rows = [row for row in re.findall(ROW, page) if row[0].startswith(SHOWN)]
callers, checks, times = zip(*sorted(rows, key=lambda row: -float(row[2])), strict=True)

# Text stays text, and the same figures give the same file.
matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "launch"})
figure = Figure((7.5, 2.4), layout="constrained")
axes = figure.subplots()
colours = ["#2b6cb0" if checked == "yes" else "#a0aec0" for checked in checks]
axes.bar_label(axes.barh(callers, list(map(float, times)), color=colours), times, padding=3)
axes.set_xlabel("Host time per launch of four arguments, µs. Blue checks them.")
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "launch.svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
