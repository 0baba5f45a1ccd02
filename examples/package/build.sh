#!/bin/bash
# Compiles the kernels, and builds dist/fastops-1.0-py3-none-any.whl. It needs no GPU and no nvcc.
set -eu
cd "$(dirname "$0")"

python -m pycudadrv build kernels.cu --arch 80 90 \
    --name='cross_entropy<'{float,__half},{64,256,1024}'>' \
    -o fastops/kernels/kernels.fatbin --stubs fastops/kernels/__init__.py
python -m build --wheel "$@"
