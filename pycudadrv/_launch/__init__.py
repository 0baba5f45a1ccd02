"""Kernel signatures, the rules for arguments, and the compiled hot path."""
