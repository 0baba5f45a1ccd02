"""Builds the sdist and manylinux wheels for x86-64, and keeps each once it has passed its checks.

micromamba fetches each Python from conda-forge, with a compiler that links against an old glibc,
so the wheels do not depend on this machine's. It needs no container and no GPU.
"""

import argparse
import platform
import shutil
import tempfile
from pathlib import Path

from install import NO_COMPILER, PROJECT, ROOT, Environment, Release, require, run

GLIBC = "2.28"  # The wheels of NumPy and cuda-python go back no further.
PLATFORM = f"manylinux_{GLIBC.replace('.', '_')}_x86_64"
TOOLS = "pip", "wheel", "gcc_linux-64", f"sysroot_linux-64={GLIBC}", "auditwheel", "patchelf"
CLASSIFIERS = PROJECT["project"]["classifiers"]
VERSIONS = [each.split()[-1] for each in CLASSIFIERS if "Python :: 3." in each]


def build(release, version, folder):
    """Return a wheel that auditwheel has passed, and the Python that it is for."""
    tools, channel = folder / "tools" / "bin", ("--override-channels", "--channel=conda-forge")
    run("micromamba", "create", "-y", "-p", tools.parent, *channel, f"python={version}", *TOOLS)
    gcc = tools / "x86_64-conda-linux-gnu-gcc"
    # In place of conda's flags, which optimise less.
    flags = {"CFLAGS": "-O3 -DNDEBUG -fno-strict-overflow", "LDSHARED": f"{gcc} -shared -s"}
    plain = release.build_wheel(tools / "python", folder / "plain", CC=str(gcc), **flags)
    remove_search_path(plain, tools, folder / "unpacked")
    # It refuses a wheel that needs a newer glibc.
    repair = "repair", "--plat", PLATFORM, "--only-plat", "--wheel-dir", folder, plain
    run(tools / "auditwheel", *repair, PATH=str(tools))
    (wheel,) = folder.glob("*.whl")
    return wheel, tools / "python"


def remove_search_path(wheel, tools, folder):
    """conda's linker has the extension look for libraries in our temporary folder."""
    run(tools / "wheel", "unpack", "--dest", folder, wheel)
    run(tools / "patchelf", "--remove-rpath", *folder.rglob("*.so"))
    run(tools / "wheel", "pack", "--dest-dir", wheel.parent, *folder.iterdir())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="*", default=VERSIONS, help=f"of {', '.join(VERSIONS)}")
    parser.add_argument("--output", type=Path, default=ROOT / "dist", help="by default, dist/")
    parser.add_argument("--test", action="store_true", help="also run tests on each wheel")
    chosen = parser.parse_args()
    require(set(chosen.versions) <= set(VERSIONS), f"the versions are: {', '.join(VERSIONS)}")
    require(shutil.which("micromamba"), "this needs micromamba; install it, and put it in PATH")
    require(platform.machine() == "x86_64", "this needs x86-64; here, use python -m build")
    chosen.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as shared:
        release = Release(Path(shared))
        for version in chosen.versions:
            with tempfile.TemporaryDirectory() as place:
                folder = Path(place).resolve()
                wheel, python = build(release, version, folder)
                release.check_contents(wheel)
                environment = Environment(folder, python)
                environment.install("--only-binary=:all:", f"{wheel}[nvrtc]", **NO_COMPILER)
                environment.check(nvrtc=13)
                if chosen.test:
                    environment.test(release)
                print(shutil.copy(wheel, chosen.output), flush=True)
        print(shutil.copy(release.sdist, chosen.output))


if __name__ == "__main__":
    main()
