"""Every case, by the recording that holds it."""

from differential.families import INSTRUCTIONS
from differential.programs import PROGRAMS

SUITES = {"instructions": INSTRUCTIONS, "programs": PROGRAMS}
