"""CUDA C++. `gemm.cu` is compiled after the constants that `_layout.py` writes."""
