"""Turns the simulator's counts into lines, findings and reports."""
