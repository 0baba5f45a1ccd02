"""CUDA C++. Each `.cu` file is compiled after what `_program.py` generates for one call."""
