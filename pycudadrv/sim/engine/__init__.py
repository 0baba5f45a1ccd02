"""Runs decoded kernels: the compiled loop, and what it leaves to Python."""
