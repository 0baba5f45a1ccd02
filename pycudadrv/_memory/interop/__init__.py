"""Sharing device memory with other libraries, without copying it."""
