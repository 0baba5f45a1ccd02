"""Prints api.md, from the signatures and docstrings: python docs/make_api.py > docs/api.md"""

import enum
import inspect
import re
import textwrap

import pycudadrv

PREAMBLE = """# API reference

Every class of `pycudadrv`, with the text that `help()` shows. `docs/make_api.py` reads it from the
source. [`pycudadrv.gpu`](gpu.md), [`algorithms`](algorithms.md), [`loops`](loops.md),
[`blas`](blas.md) and [`tuning`](tuning.md) have their own pages.

Members from Java also answer to their camelCase names. [`GpuException`](#gpuexception) tells what
any call may raise, and [Errors](errors.md) has the tree of exceptions."""
#: A class that leaves out the members which it shares with another.
SHARES = {"CudaGlobal": "CudaBuffer", "CudaKernel": "CudaFunction"}


def link(path):
    return f"[`{path}`](#{path.lower().replace('.', '')})"


def listing(names):
    return ", ".join(f"`{name}`" for name in names) + "."


def call(name, function):
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    # An enum's member would show as <_AddressMode.CLAMP: 1>.
    return name + re.sub(r"<_?([\w.]+): \d+>", r"\1", str(inspect.Signature(parameters)))


def blocks(thing):
    """Yield a docstring's paragraphs and sections as Markdown."""
    for block in inspect.getdoc(thing).split("\n\n"):
        title, _, body = block.partition(":\n")
        body = textwrap.dedent(body)
        if title == "Example":
            yield f"```py\n{body}\n```"
        elif title == "Returns":
            yield f"**Returns:** {body}"
        elif title in ("Args", "Attributes", "Raises"):
            yield f"**{title}:**"
            yield re.sub(r"(?m)^(\S+(?:, \S+)*):", r"- `\1`:", body).replace("\n    ", "\n  ")
        else:
            yield block


def members(kind):
    """Yield methods and properties, without aliases, and special methods that have a docstring."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("pycudadrv")]
    for name in sorted({name for base in ours for name in vars(base)}, key=lambda n: n.strip("_")):
        member = getattr(kind, name)
        function = getattr(member, "fget", member)
        is_special = name.endswith("__") and inspect.isfunction(member) and member.__doc__
        is_public = inspect.isroutine(function) and not name.startswith("_")
        if (is_public or is_special) and function.__name__ == name:
            yield name, member


def describe(path, kind):
    yield f"## {path}"
    is_enum, is_error = issubclass(kind, enum.Enum), issubclass(kind, Exception)
    if is_error:
        yield f"Derives from {listing(base.__name__ for base in kind.__bases__)}"
    # Users get the others from a method, or never make one.
    if "\nArgs:" in inspect.getdoc(kind) or path in ("CudaJitOptions", "CudaModule.Cache"):
        yield f"`{call(path, kind.__init__)}`"
    yield from blocks(kind)
    if is_enum:
        yield f"**Members:** {listing(kind.__members__)}"
        return
    # There are well over a hundred attributes, named as in the driver.
    names = [re.sub("^ATTRIBUTE_.*", "ATTRIBUTE_*", name) for name in dir(kind) if name.isupper()]
    if names:
        yield f"**Constants:** {listing(dict.fromkeys(names))}"
    own = dict(members(kind))
    if other := SHARES.get(path):
        shared = [name for name, _ in members(getattr(pycudadrv, other)) if own.pop(name, None)]
        some = f"these members of {link(other)}: {listing(shared)}"
        yield f"It also has {some}" if own else f"It has all the members of {link(other)}."
    for name, member in own.items():
        if is_error and name not in vars(kind):
            continue
        # A method that is called on the class shows the class.
        is_static = isinstance(inspect.getattr_static(kind, name), staticmethod | classmethod)
        shown = f"{path}.{name}" if is_static or inspect.isbuiltin(member) else name
        yield f"### `{shown if isinstance(member, property) else call(shown, member)}`"
        yield from blocks(member)


def classes():
    """Yield each class, and those inside it, but no error whose docstring is only its code."""
    for name in sorted(pycudadrv.__all__):
        kind = getattr(pycudadrv, name)
        if not kind.__doc__.startswith("CUDA_ERROR_"):
            yield name, kind
        for inner, member in sorted(vars(kind).items()):
            if isinstance(member, type) and inner[0] != "_" and inner not in pycudadrv.__all__:
                yield f"{name}.{inner}", member


if __name__ == "__main__":
    errors = {path: kind for path, kind in classes() if issubclass(kind, Exception)}
    others = {path: kind for path, kind in classes() if path not in errors}
    page = [PREAMBLE]
    for title, group in ("Classes", others), ("Exceptions and warnings", errors):
        page.append(f"**{title}:**\n" + ",\n".join(map(link, group)) + ".")
    for path, kind in (others | errors).items():
        page += describe(path, kind)
    print(*page, sep="\n\n")
