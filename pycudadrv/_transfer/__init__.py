"""Copies and fills, on ranges that are already checked."""
