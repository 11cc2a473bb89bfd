"""Read a TOML file that someone has typed, and explain the usual slips."""

import re
import tomllib
from pathlib import Path
from typing import Any, NoReturn

from simstudy.errors import InputError

_LONGEST_SHOWN = 200
_QUOTED_OR_COMMENT = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|#.*""")
_STARTS_VALUE = r"(?:^|[=\[,])\s*"

_BACKSLASH = (
    "Between double quotes, a backslash begins a special character. Use single quotes, as in "
    "'C:\\data\\items.csv' or '$\\theta$'."
)
_DECIMAL_COMMA = (
    "A number has a decimal point and no comma: write 0.5 or 1000. Several values are a list, "
    "such as [10, 20]."
)

# Each pattern is looked for outside quotes and comments, and the first that is found explains.
_SLIPS = [
    ("^```", "This line only marks code on a page. Remove it."),
    (
        "[\u2018-\u201f\u00ab\u00bb`\u00b4]",
        'These quotes are curly or slanted. Type straight ones: ".',
    ),
    ("[\u2010-\u2015\u2212]", "The dash is a typographic one. Type a plain minus sign: -."),
    (r"[^\S \t]|[\u200b\ufeff]", "The line has an invisible character or space. Type it again."),
    ("[\"']", "A quote is opened and not closed. Add the second one."),
    ("<-", "A name is given its value with =, not with <-."),
    (r"^\s*[\w-]+\s*:", "A name is given its value with =, not with a colon."),
    (r"^\s*(//|%|;)", "A comment begins with #."),
    (r"\{[^}]*:", "Between braces, a name is given its value with =, not with a colon."),
    (
        r"\d\s*(:|\.\.)\s*-?\.?\d|\b(seq|range|arange|linspace)\s*\(",
        "A range is written { from = 1, to = 5, by = 1 }.",
    ),
    (
        r"(=\s*|\bc|\blist)\(|=\s*\{[^=]*\}",
        "A list stands in square brackets, as in [1, 2], not in c(1, 2), (1, 2) or {1, 2}.",
    ),
    (
        _STARTS_VALUE + r"(TRUE|FALSE|True|False|T|F)\s*([,\]}]|$)",
        "The truth values are true and false, in small letters.",
    ),
    (
        _STARTS_VALUE + r"[-+]?(Inf|INF|Infinity|NaN|NA|NULL|None|null)\s*([,\]}]|$)",
        "TOML knows inf and nan, in small letters, and has nothing for an absent value. Write one "
        "of those, put the word in quotes, or leave it out.",
    ),
    (
        _STARTS_VALUE + r"[-+]?(\.\d|\d+\.(?!\d))",
        "A number needs a digit on each side of its point: 0.1, not .1; and 1.0, not 1.",
    ),
    (r"=\s*[-+]?\d+,\s*\d|\d,0\d|\d,\d+\s*;", _DECIMAL_COMMA),
    (";", "The items of a list are separated by commas, and a line ends without a semicolon."),
    (
        _STARTS_VALUE + r"[-+]?\d[\d.]*\s*([-+*/^]+\s*\d|%|L\b)",
        "A value is a plain number, with no arithmetic, % or L: write 0.25 or 1e4. Or put it in "
        "quotes, if it is text.",
    ),
    (_STARTS_VALUE + r"[-+]?0\d", "A number does not begin with 0. Remove that, or add quotes."),
    (
        r"(=[\s\[]*|,\s*|^\s+)(?!(true|false|inf|nan|_)\b)([^\W\d]|[~/.\\]|\d+(?![eE]\d)[^\W\d])"
        r"[^=,]*(,|$)",
        'Text stands in quotes, as in "normal".',
    ),
    (r"[\d_]\s+[-\d_]", "The items of a list stand in square brackets, with commas: [1, 2]."),
    (r"=\s*$", "The name has no value. Give it one, or remove the line."),
    (r"\{[^}]*$", "What stands between braces must be on one line, and end with }."),
    (r"^\s*\w+ +\w[\w ]*=", "A name has no spaces. Use underscores."),
]

# These are valid TOML, but not what was meant: "data\new.csv", "$\theta$" and [0,3, 0,7].
_SWALLOWED_BACKSLASH = re.compile(
    r'"(?:[^\\]*\\[bfr][A-Za-z]|[A-Za-z]:\\[tn]|[^\s\\]+\\[tn]\S*\.[A-Za-z]\w{0,6}"'
    r"|[^\\$]*\$[^\s\\$]*\\(?:theta|tau|nu|times|tilde|text)\b)"
)
_LIST_WITH_DECIMAL_COMMAS = re.compile(r"\[\s*-?\d+,\d+(, +-?\d+,\d+)+\s*\]")


def read_toml(path: Path) -> dict[str, Any]:
    """The file's contents. An error shows the line at fault; the caller names the file."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            "The file is not UTF-8 text, as TOML must be. Save it as UTF-8."
        ) from error
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.") from error
    lines = text.split("\n")
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number, cause = _explain(lines, str(error))
        _refuse("is not valid TOML", number, lines, cause)
    _check_meaning(lines)
    return data


def _explain(lines: list[str], message: str) -> tuple[int, str]:
    """The number of the line at fault, and what is wrong with it."""
    complaint, _, place = message.rpartition(" (at ")
    found = re.match(r"line (\d+)", place)
    number = int(found[1]) if found else len(lines)
    if complaint.startswith(("Cannot", "Duplicate")):
        return number, (
            "This name or [section] is there already. Keep one of them. (Each of several cases, "
            "exclusions, tables or figures begins with its name in double brackets.)"
        )
    if re.search("Unescaped|hex value|Escaped character", complaint):
        return number, _BACKSLASH
    # A list that is left open is noticed only at the next name or section, or at the end.
    if (opened := _open_list(lines[: number - 1] if found else lines)) and (
        not found or re.match(r"\s*([\w-]+\s*=|\[+[^\W\d])", lines[number - 1])
    ):
        return opened, "The list is not closed. End it with ]."
    if re.search(r'\\"\s*$', lines[number - 1]):
        return number, _BACKSLASH
    bare = _bare(lines[number - 1])[:10_000]
    causes = (cause for pattern, cause in _SLIPS if re.search(pattern, bare))
    if complaint == "Unclosed array":
        complaint = "A comma is missing between two items of the list, here or on the line before"
    return number, next(causes, f"{complaint}. Correct that line.")


def _open_list(lines: list[str]) -> int | None:
    """The number of the line that begins a list which these lines do not close."""
    depth, first = 0, None
    for number, line in enumerate(map(_bare, lines), start=1):
        if depth == 0:
            first = number
        depth += line.count("[") - line.count("]")
    return first if depth > 0 else None


def _check_meaning(lines: list[str]) -> None:
    in_long_text = False
    for number, line in enumerate(lines, start=1):
        if (line.count('"""') + line.count("'''")) % 2:
            in_long_text = not in_long_text
        elif in_long_text:
            continue
        elif any(map(_SWALLOWED_BACKSLASH.match, _QUOTED_OR_COMMENT.findall(line))):
            _refuse("would be misread", number, lines, _BACKSLASH)
        elif _LIST_WITH_DECIMAL_COMMAS.search(_bare(line)):
            remedy = "If these are whole numbers, put a space after every comma."
            _refuse("would be misread", number, lines, f"{_DECIMAL_COMMA} {remedy}")


def _bare(line: str) -> str:
    """A line without its comment, and with an underscore for each text in quotes."""
    return _QUOTED_OR_COMMENT.sub(lambda found: "" if found[0][0] == "#" else "_", line)


def _refuse(problem: str, number: int, lines: list[str], cause: str) -> NoReturn:
    shown = "".join(c if c.isprintable() else " " for c in lines[number - 1].strip())
    raise InputError(f"The file {problem} at line {number}:\n    {shown[:_LONGEST_SHOWN]}\n{cause}")
