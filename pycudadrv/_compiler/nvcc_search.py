"""What nvcc's host compiler read and where it searched, as it reports them itself.

A cached result is stale once a header changes, and also once another would be found in its place.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator

from .inputs import included_by

#: What the preprocessor prints for `-v`.
REPORT = (
    r'(?m)^(?:clang -cc1 .*\n)?(?:ignoring \w+ directory (?s:.*?))?#include "\.\.\." search starts'
    r"(?s:.*?)^End of search list\.\n"
)


def listed_files(rule: str) -> list[str]:
    """Return the files of the Makefile rule that `-MD` writes."""
    words = re.findall(r"(?:\\[ \t]|[^ \t\n])+", rule.partition(":")[2].replace(" \\\n", " "))
    return [re.sub(r"\\([ \t#])|\$(\$)", r"\1\2", word) for word in words]


def watched_paths(report: str, read: list[str], named: Iterable[str]) -> set[str]:
    """Return `read`, and the paths whose change could make an `#include` find another file.

    The searched directories that are not among those that the user `named` count as installed.
    """
    before, _, after = report.partition("#include <...> search starts here:")
    # A directory that does not exist is left out of the search, but may be made later.
    angled = re.findall(r'(?m)^ignoring \w+ directory "(.*)"$', before) + _folders(after)
    quoted = _folders(before) + angled
    searches: set[tuple[str, str]] = set()
    known, found = set(read), set()
    for path in read:
        for name, in_quotes in included_by(path):
            folders = [home := os.path.dirname(path), *quoted] if in_quotes else angled
            if in_quotes and os.path.join(home, name) in known:
                found.add(os.path.join(home, name))  # Nothing is searched ahead of that place.
            else:
                searches.update((folder, name) for folder in folders)
    # No text names a header that comes from a macro or from -include, so it may have any name
    # that its path allows, and may have been asked for from anywhere.
    found |= {os.path.join(folder, name) for folder, name in searches}
    anywhere = {os.curdir, *quoted, *map(os.path.dirname, read)}
    for name in _possible_names(known - found, quoted):
        searches.update((folder, name) for folder in anywhere)
    users = set(map(_real, named))
    installed = tuple(set(map(_real, angled)) - users)
    is_users = {f: _real(f) in users or not _real(f).startswith(installed) for f in anywhere}
    is_folder = functools.cache(os.path.isdir)
    watched = (_watched(folder, name, is_users[folder], is_folder) for folder, name in searches)
    return known.union(watched)


def _real(folder: str) -> str:
    return os.path.join(os.path.realpath(folder), "")


def _folders(lines: str) -> list[str]:
    return re.findall(r"(?m)^ (?! as it is a )(.+)$", lines)


def _possible_names(paths: set[str], folders: Iterable[str]) -> Iterator[str]:
    # The compiler may report a system header by its real path.
    for start in {each for f in folders for each in (os.path.join(f, ""), _real(f))}:
        yield from (path.removeprefix(start) for path in paths if path.startswith(start))


def _watched(folder: str, name: str, is_users: bool, is_folder: Callable[[str], bool]) -> str:
    """Return the one path that changes if that file comes or goes. A directory's ends in a slash.

    Every hit in the cache looks at each such path, so files share one where they can: a missing
    directory stands for all below it, and an installed one, by its time, for all in it.
    """
    path = os.path.join(folder, name)
    parent = os.path.dirname(path) or os.curdir
    if is_folder(parent):
        return path if is_users or os.path.isabs(name) else os.path.join(parent, "")
    while not is_folder(above := os.path.dirname(parent) or os.curdir) and above != parent:
        parent = above
    return os.path.join(parent if is_users or not is_folder(folder) else above, "")
