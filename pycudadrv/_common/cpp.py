"""The words and files of CUDA C++, for the packages that generate kernels."""

import functools
import re
from importlib import resources

# An `open` token takes the rest of the text, and an escaped quote starts nothing, so that no
# search for a missing end is made twice. C++ limits a raw string's fence to 16 characters.
TOKEN = re.compile(
    r"""(?P<comment> //(?:\\\n|[^\n])*+ | /\*.*?\*/ )
      | (?:u8|[uUL])? R"(?P<fence>[^\s()\\]{0,16})\(.*?\)(?P=fence)"
      | (?P<open> (?: /\* | (?:u8|[uUL])? R"[^\s()\\]{0,16}\( ) .* )
      | (?:u8|[uUL])? (?<!\\) (?: "(?:\\.|[^"\\\n])*+" | '(?:\\.|[^'\\\n])*+' )
      | \.?\d(?:[eEpP][+-]|'\w|[\w.])*
      | (?P<name> \w+ )
      | \+\+ | -- | -> | :: | && | \|\| | (?:<<|>>|[-+*/%&|^<>=!])=? | \S""",
    re.VERBOSE | re.DOTALL,
)
RESERVED = re.compile(
    r"""align(as|of) | and(_eq)? | asm | auto | bit(and|or) | bool | break | case | catch
      | char(8_t|16_t|32_t)? | class | compl | concept | const(eval|expr|init)? | continue
      | (const|dynamic|reinterpret|static)_cast | co_(await|return|yield) | decltype | default
      | delete | do | double | else | enum | explicit | export | extern | false | float | for
      | friend | goto | if | inline | int | long | mutable | namespace | new | noexcept | not(_eq)?
      | nullptr | operator | x?or(_eq)? | private | protected | public | register | requires
      | return | short | (un)?signed | sizeof | static(_assert)? | struct | switch | template | this
      | thread_local | throw | true | try | type(def|id|name) | union | using | virtual | void
      | volatile | wchar_t | while | (thread|block)Idx | (block|grid)Dim | warpSize | __\w*""",
    re.VERBOSE,
)


def plain(text: str) -> str:
    """Return `text` without the marks that the editor of its file may have left."""
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


@functools.cache
def kernel_files(package: str) -> dict[str, str]:
    """Return the text of each file in a package's `kernels/`, as `headers=` takes them."""
    folder = resources.files(package) / "kernels"
    return {f.name: f.read_text("utf-8") for f in folder.iterdir() if ".cu" in f.name}
