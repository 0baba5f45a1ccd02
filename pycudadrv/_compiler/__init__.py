"""CUDA C++ to PTX and cubin."""
