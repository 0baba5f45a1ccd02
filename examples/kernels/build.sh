#!/bin/sh
set -eu
cd "$(dirname "$0")"
# The code needs nothing newer than PTX 8.0, and CUDA 12 drivers refuse a later .version.
nvcc -ptx -arch=compute_75 saxpy.cu -o - | sed 's/^\.version .*/.version 8.0/' > saxpy.ptx
for arch in 75 80 90 100 120; do
    nvcc -cubin -arch=sm_$arch saxpy.cu -o saxpy.sm_$arch.cubin
done
