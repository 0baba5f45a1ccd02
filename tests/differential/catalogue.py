"""Every case, by the recording that holds it."""

from differential.families import INSTRUCTIONS

SUITES = {"instructions": INSTRUCTIONS}
