#!/bin/sh
set -eu
cd "$(dirname "$0")"
# The code needs nothing newer than PTX 8.0, and CUDA 12 drivers refuse a later .version.
nvcc -ptx -arch=compute_75 contract.cu -o - | sed 's/^\.version .*/.version 8.0/' > contract.ptx
nvcc -fatbin -arch=sm_75 ../../examples/kernels/saxpy.cu -o saxpy.fatbin
nvcc -fatbin targets.cu -o targets.zstd.fatbin -gencode 'arch=compute_75,code=[sm_75,compute_75]' \
    $(for arch in 100f 90a 86 80; do echo -gencode arch=compute_$arch,code=compute_$arch; done)
nvcc -fatbin -arch=sm_80 --compress-mode=speed -Xfatbin -compress-all targets.cu -o targets.lz4.fatbin
nvcc -fatbin -arch=compute_80 --no-compress targets.cu -o targets.plain.fatbin
nvcc -fatbin -gencode arch=compute_80,code=sm_80 -Xfatbin -compress-all targets.cu -o targets.machine.fatbin
# This option needs nvcc 13.5.
nvcc -fatbin --concat targets.cu -o targets.concat.fatbin \
    $(for arch in 80 90 86; do echo -gencode "arch=compute_$arch,code=[sm_$arch,compute_$arch]"; done)
