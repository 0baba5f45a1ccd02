"""Draws the charts of performance.md from its tables. Needs matplotlib."""

import re
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).parent
OURS, PEERS = "#2b6cb0", ("#a0aec0", "#dd9a4a")


class Chart(NamedTuple):
    """`table` is a table's first cell. `rows` is a pattern for the first cells that are shown."""

    table: str
    rows: str
    columns: tuple[str, ...]
    axis: str
    is_logarithmic: bool = False


CHARTS = {
    "launches": Chart(
        "Host time, µs",
        r"C, |pycudadrv$|cuda.bindings|cuda.core, raw|CuPy|PyCUDA",
        ("4 arguments",),
        "Host time of a launch with four arguments, µs. Only blue checks them.",
    ),
    "tensors": Chart(
        "Three arrays and two numbers",
        r"(?!The same|pycudadrv, buffers)",
        ("µs",),
        "Host time of a launch on three arrays, µs",
    ),
    "copies": Chart(
        "Upload, µs",
        "",
        ("pycudadrv", "CuPy", "PyTorch"),
        "Upload of a NumPy array, µs, on a logarithmic scale",
        is_logarithmic=True,
    ),
    "algorithms": Chart(
        "2²⁸ elements, ms",
        r"(Sum|Transform.*|Inclusive sum|Sort|Sort with.*|Argsort|Select half|Histogram, .*)$",
        ("pycudadrv", "CUB", "CuPy"),
        "Time for 2²⁸ floats, ms",
    ),
    "gemm": Chart(
        "float32, TFLOP/s",
        "",
        ("gemm", "cuBLAS"),
        "float32 product, TFLOP/s. Longer is faster.",
    ),
}


def figures(chart):
    """Return the chart's row names, and each column's cells as the page spells them."""
    page = re.sub(r"\*\*|`", "", (DOCS / "performance.md").read_text("utf-8"))
    (table,) = re.findall(rf"(?m)^\| {re.escape(chart.table)} \|.*\n(?:\|.*\n)+", page)
    head, _, *rows = ([cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines())
    rows = [row for row in rows if re.match(chart.rows, row[0])]
    columns = {name: [row[head.index(name)] for row in rows] for name in chart.columns}
    return [row[0] for row in rows], columns


def draw(name, chart):
    import matplotlib  # Here, so that the tests can use `figures` without it.
    from matplotlib.figure import Figure

    # Text stays text, and the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": name, "font.size": 9})
    rows, columns = figures(chart)
    count = len(columns)
    figure = Figure((7.5, 0.7 + len(rows) * (0.14 + 0.15 * count)), layout="constrained")
    axes = figure.subplots()
    for index, (label, cells) in enumerate(columns.items()):
        if count == 1:
            colours = [OURS if row.startswith("pycudadrv") else PEERS[0] for row in rows]
        else:
            colours = (OURS, *PEERS)[index]
        places = [row + (index - (count - 1) / 2) * 0.8 / count for row in range(len(rows))]
        lengths = [float(cell.replace(",", "")) for cell in cells]
        bars = axes.barh(places, lengths, 0.8 / count, color=colours, label=label)
        axes.bar_label(bars, cells, padding=3)
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel=chart.axis, xscale="log" if chart.is_logarithmic else "linear")
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    if count > 1:
        figure.legend(loc="outside right upper", frameon=False)
    undated = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(DOCS / "charts" / f"{name}.svg", metadata=undated)


if __name__ == "__main__":
    for name, chart in CHARTS.items():
        draw(name, chart)
