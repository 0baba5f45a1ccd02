"""CUDA C++. Each `.cu` file is compiled after what `_source.py` generates for one call."""
