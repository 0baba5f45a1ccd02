"""Every instruction case, by the PTX manual's families."""

from . import approximate, bits, comparison, conversion, floating, integer, memory, warp

FAMILIES = {
    family.__name__.rpartition(".")[2]: list(family.cases())
    for family in (integer, bits, comparison, floating, approximate, conversion, memory, warp)
}
INSTRUCTIONS = [case for cases in FAMILIES.values() for case in cases]
