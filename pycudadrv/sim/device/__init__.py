"""The backend: streams, graphs, launches, and the runtime that kernels call."""
