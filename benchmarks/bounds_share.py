"""How many accesses bounds checks leave out: python benchmarks/bounds_share.py

Needs NVRTC, but no GPU. It counts instructions in the PTX for compute capability 9.0, not how
often they run.
"""

import json
import lzma
from pathlib import Path

from pycudadrv import CudaDevice, CudaModule
from pycudadrv._bounds.rewrite import rewrite

ROOT = Path(__file__).parent.parent
CUB = """
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
__global__ void all(int* data, int* total) {
  using Load = cub::BlockLoad<int, 128, 4, cub::BLOCK_LOAD_TRANSPOSE>;
  int items[4];
  Load().Load(data, items);
  cub::BlockRadixSort<int, 128, 4>().Sort(items);
  cub::BlockScan<int, 128>().InclusiveSum(items, items);
  *total = cub::BlockReduce<int, 128>().Sum(items);
}"""


def texts():
    def compiled(source):
        options = {"include_paths": [ROOT / "tests/kernels"], "check_bounds": False}
        return [CudaModule.compile(device, source, **options).ptx]

    device = CudaDevice.simulated(capability=90)
    triton = json.loads(lzma.decompress((ROOT / "tests/triton_ptx/kernels.json.xz").read_bytes()))
    yield "benchmarks/bounds.cu", compiled(ROOT / "benchmarks/bounds.cu")
    yield "CUB's block load, sort, scan and sum", compiled(CUB)
    yield "Tensor cores: wmma, mma and ldmatrix", compiled(ROOT / "tests/sim/tensor_cores.cu")
    yield "Triton's products, attention and layer norm", [each["ptx"] for each in triton.values()]
    yield "Clusters, mbarriers and tensor maps", compiled(ROOT / "tests/sim/hopper.cu")


def main():
    print(f"{'':44}{'accesses':>9}{'unknown':>9}{'no check':>9}")
    for label, modules in texts():
        kernels = [each for text in modules for each in rewrite(text)[1].values()]
        total = sum(each.accesses for each in kernels)
        shares = (sum(getattr(e, n) for e in kernels) / total for n in ("unknown", "unsupported"))
        print(f"{label:44}{total:9}", *(f"{each:8.1%}" for each in shares))


if __name__ == "__main__":
    main()
