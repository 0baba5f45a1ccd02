"""The table, the page, and `pycudadrv profile`."""

import json
from html.parser import HTMLParser

import pytest

from pycudadrv import CudaBuffer, CudaGrid, CudaKernel, CudaModule
from support import run_python

HEADER = """__device__ void put(float* x, int i) {
  x[i] = 1;  // </td><script>alert('é')</script>\x1b[2J
}"""
SOURCE = """#include "<b>&.cuh"
__global__ void spread(float* x) {
    __shared__ float room[1024];
    room[32 * threadIdx.x] = 2;
    __syncthreads();
    put(x, room[32 * (31 - threadIdx.x)] * 8 * threadIdx.x);
}"""
SCRIPT = """
import sys
from pycudadrv import *
device = CudaDevice(0)
source = "__global__ void far(float* x, int n) { x[n * threadIdx.x] = 1; }"
far = CudaKernel(CudaModule.compile(device, source), "far")
far.launch(CudaGrid(1, 32), CudaBuffer.zeros(device, 256, "f4"), int(sys.argv[2]))
print("ran as", __name__, sys.argv[1])
assert sys.argv[1] != "--fail"
"""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def profile(sim):
    with (
        CudaModule.compile(sim, SOURCE, headers={"<b>&.cuh": HEADER}) as module,
        sim.profile() as profile,
    ):
        CudaKernel(module, "spread").launch(CudaGrid(1, 32), CudaBuffer.zeros(sim, 512, "f4"))
    return profile


def test_the_table_has_lines_counts_and_findings(profile):
    rows = [" ".join(row.split()) for row in str(profile).split("\n")]
    assert rows[0] == "spread: 1 launch of 1 block of 32 threads"
    assert any(
        row.startswith("source.cu:4 ") and row.endswith(" 32 32 1 room[32 * threadIdx.x] = 2;")
        for row in rows
    )
    assert any(row.startswith("<b>&.cuh:2: uncoalesced: 1 global store took 32") for row in rows)
    assert "\x1b" not in str(profile)


def test_the_page_stands_alone_and_shows_source_as_text(profile):
    text = profile.html()
    page = Page(text)
    assert text.startswith("<!DOCTYPE html>") and text.isascii()
    assert not [line for line in f"{SOURCE}\n{HEADER}".split("\n") if line not in page.text]
    assert not {"script", "link", "img"} & set(page.tags) and not {"src", "href"} & page.attributes
    assert (page.tags.count("svg"), page.tags.count("line")) == (3, 3 * 32)
    assert "took 32 wavefronts; the least is 1" in " ".join(page.text.split())


def test_a_notebook_gets_the_page_without_its_head(profile):
    shown = profile._repr_html_()
    assert shown == profile.html()._repr_html_() and shown.strip() in profile.html()
    assert "body" not in Page(shown).tags


def test_an_empty_profile_says_so(sim):
    with sim.profile() as empty:
        pass
    assert empty.findings == [] and "No kernel ran" in str(empty) and "No kernel" in empty.html()


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "script.py").write_text(SCRIPT)
    return lambda *words: run_python("-m", "pycudadrv", "profile", *words)


def test_the_command_runs_an_unchanged_script(command, tmp_path):
    done = command("--html", "page.html", "script.py", "--html", "8")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("ran as __main__ --html\nfar: 1 launch")
    assert "source.cu:1: uncoalesced" in done.stdout
    assert "x[n * threadIdx.x]" in (tmp_path / "page.html").read_text()


def test_a_script_that_fails_is_still_reported(command):
    done = command("--json", "script.py", "--fail", "2")
    report = json.loads(done.stdout)
    assert done.returncode == 1 and "AssertionError" in done.stderr and "runpy" not in done.stderr
    assert report["findings"][0]["numbers"] == {"requests": 1, "sectors": 8, "least": 4}
    assert report["launches"][0]["global_store_sectors"] == 8


@pytest.mark.parametrize(
    ("words", "problem"),
    [(["absent.py"], "no file absent.py"), (["--html", "script.py", "script.py"], "script itself")],
)
def test_the_command_refuses(command, words, problem):
    done = command(*words)
    assert done.returncode == 1 and problem in done.stderr and done.stderr.count("\n") == 1
