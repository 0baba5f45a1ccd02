"""Prints api.md, from the signatures and docstrings: python docs/make_api.py > docs/api.md"""

import enum
import inspect

import pycudadrv

PREAMBLE = """# API reference

Every class of `pycudadrv`, as `docs/make_api.py` reads it from the source; `help()` gives each
docstring in full. The exceptions are in [Errors](errors.md). [`pycudadrv.gpu`](gpu.md),
[`algorithms`](algorithms.md), [`loops`](loops.md), [`blas`](blas.md) and [`tuning`](tuning.md) have
their own pages. Members from Java also answer to their camelCase names."""


def call(name, function):
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}".replace("<_", "<")


def summary(thing):
    return " ".join((thing.__doc__ or "").split("\n\n")[0].split()).replace("|", r"\|")


def listing(names):
    return ", ".join(f"`{name}`" for name in names) + "."


def describe(path, kind):
    yield f"\n## {path}\n\n{summary(kind)}\n"
    if issubclass(kind, enum.Enum):
        yield listing(kind.__members__)
        return
    members = {name: getattr(kind, name) for name in dir(kind) if not name.startswith("_")}
    meanings = {call(path, kind): "Constructor"} if is_constructed(kind) else {}
    for name, member in members.items():
        if not name.islower() or hasattr(tuple, name):
            continue
        if inspect.isroutine(member):
            meanings[call(name, member)] = summary(member)
        elif isinstance(member, property):
            meanings[name] = summary(member)
    if rows := [f"| `{member}` | {meaning} |" for member, meaning in meanings.items() if meaning]:
        yield "\n".join(["| Member | Meaning |", "|---|---|", *rows])
    if plain := [member for member, meaning in meanings.items() if not meaning]:
        yield f"\nAlso: {listing(plain)}"
    constants = [name for name in members if name.isupper()]
    if constants:
        # There are well over a hundred attributes, named as in the driver.
        names = ["ATTRIBUTE_*" if name.startswith("ATTRIBUTE_") else name for name in constants]
        yield f"\nConstants: {listing(dict.fromkeys(names))}"
    for name, member in members.items():
        if isinstance(member, type) and name not in pycudadrv.__all__:
            yield from describe(f"{path}.{name}", member)


def is_constructed(kind):
    """Return whether users make one by calling the class."""
    given = {"Cuda", "CudaFunction", "CudaGlobal", "CudaGraph", "CudaGraphLaunch", "CudaIpcHandle"}
    return kind.__name__ not in given and not kind.__name__.startswith("Kernel")


if __name__ == "__main__":
    print(PREAMBLE)
    for name in sorted(pycudadrv.__all__):
        kind = getattr(pycudadrv, name)
        if name == "CudaGlobal":
            print(f"\n## {name}\n\n{summary(kind)} It has the members of `CudaBuffer`.")
        elif not issubclass(kind, Exception) and name != "CudaError":
            print(*describe(name, kind), sep="\n")
