"""The example programs, and the Python in the README and the docs, run as a user would run them."""

import importlib.util
import re
import runpy

import pytest

from support import ROOT, backend_of, capability, fenced, run_python, skip_without_its_library

SAXPY = ROOT / "examples" / "saxpy.py"
EXAMPLES = sorted(SAXPY.parent.glob("*.py"))
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]


def run(*args, **environment):
    result = run_python(*args, **environment)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def blocks(page, language):
    """Join a page's blocks, without an example whose library is not installed."""
    text, found, runs = (ROOT / page).read_text(encoding="utf-8"), [], True
    for kind, block in fenced(text):
        if kind != "text":  # What an example prints shares its fate.
            runs = all(map(importlib.util.find_spec, re.findall(r"import (torch|jax)\b", block)))
        if kind == "python" == language and not (runs or found):  # The rest builds on the first.
            return ""
        if kind == language and runs:
            found.append(block)
    return "".join(found)


@pytest.mark.parametrize(
    "environment", [{"PYCUDADRV_BACKEND": "sim"}, {"CUDA_VISIBLE_DEVICES": ""}], ids=" ".join
)
def test_saxpy_says_that_it_is_on_the_simulator(environment):
    output = run(SAXPY, **environment)
    assert output.startswith("Running on the CPU simulator")
    assert "saxpy.ptx: saxpy(int32, float32, const float32*, float32*) matches NumPy" in output
    assert "swapped arguments are refused" in output


def test_saxpy_runs_ptx_and_a_cubin_on_a_gpu(gpu, unchecked):
    output = run(SAXPY)
    assert output.startswith(f"Running on {gpu.get_name()}")
    assert re.search(r"\.ptx: .* matches NumPy", output)
    major = gpu.get_attribute(gpu.ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
    if any((SAXPY.parent / "kernels").glob(f"saxpy.sm_{major}?.cubin")):
        assert re.search(r"\.cubin: .* matches NumPy", output)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_checks_its_own_result(example, device, tmp_path):
    skip_without_its_library(example)
    if example.stem == "link" and device.is_simulated:
        pytest.skip("needs a GPU")
    if example.stem == "tensor_maps" and not device.is_simulated and capability(device) < 90:
        pytest.skip("needs compute capability 9.0")
    result = run_python(example, TRITON_CACHE_DIR=str(tmp_path), **backend_of(device))
    assert result.returncode == 0, result.stderr
    assert re.search("match|pi is 3.14", result.stdout)


def test_the_template_example_runs_each_instance(device):
    output = run(SAXPY.parent / "template.py", **backend_of(device))
    assert output.count("matches NumPy") == 3
    assert ("simulator" in output) == device.is_simulated


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_a_page_runs_as_printed(page, device, monkeypatch, tmp_path):
    """A page's `python` blocks are one program, and its `text` blocks are what that prints."""
    if "tensor-maps" in page and not device.is_simulated and capability(device) < 90:
        pytest.skip("needs compute capability 9.0")
    if "simulator" in page:  # It shows an overrun without bounds checks.
        monkeypatch.delenv("PYCUDADRV_CHECK_BOUNDS", raising=False)
    monkeypatch.chdir(tmp_path)  # It must need no file of the repository.
    program, printed = blocks(page, "python"), blocks(page, "text")
    assert printed and run("-c", program, **backend_of(device)) == printed


def test_the_tuning_page_runs_on_a_gpu(gpu):
    result = run_python("-c", blocks("docs/tuning.md", "py"))
    assert result.returncode == 0 and "BLOCK" in result.stdout, result.stderr


def test_the_documented_fixture_runs_a_users_tests(tmp_path):
    (tmp_path / "test_mine.py").write_text(blocks("docs/hazards.md", "py"))
    # Plugins that happen to be installed may write to stderr.
    alone = {"CUDA_VISIBLE_DEVICES": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "1 passed in" in run("-m", "pytest", "-p", "pycudadrv", tmp_path, **alone)


def test_the_charts_show_the_figures_of_their_tables():
    script = runpy.run_path(ROOT / "docs" / "make_charts.py")
    for name, chart in script["CHARTS"].items():
        rows, columns = script["figures"](chart)
        drawing = (ROOT / "docs" / "charts" / f"{name}.svg").read_text("utf-8")
        texts = "\n".join(re.findall(r">([^<]+)</text>", drawing))
        assert len(rows) > 4 and "\n".join(rows) in texts, name
        assert "\n".join(cell for cells in columns.values() for cell in cells) in texts, name


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_links_lead_somewhere(page):
    for name, anchor in re.findall(
        r"\]\(([\w./-]*)(?:#([\w-]+))?\)", (ROOT / page).read_text("utf-8")
    ):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], name


def test_the_api_reference_is_current():
    assert run(ROOT / "docs" / "make_api.py") == (ROOT / "docs" / "api.md").read_text("utf-8")
