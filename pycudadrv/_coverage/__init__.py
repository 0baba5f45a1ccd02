"""`pytest --cuda-cov`: the lines of CUDA source that the simulators ran."""
