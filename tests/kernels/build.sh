#!/bin/sh
set -eu
cd "$(dirname "$0")"
# The code needs nothing newer than PTX 8.0, and CUDA 12 drivers refuse a later .version.
nvcc -ptx -arch=compute_75 contract.cu -o - | sed 's/^\.version .*/.version 8.0/' > contract.ptx
nvcc -fatbin -arch=sm_75 ../../examples/kernels/saxpy.cu -o saxpy.fatbin
