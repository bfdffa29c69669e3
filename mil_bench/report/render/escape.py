"""Keeping any text as text in Markdown and LaTeX."""

import re
import unicodedata

_MARKDOWN = re.compile(r"[\\`*_\[\]|~$#@]|:(?=//|\w+:)|(?<=www)\.|^[-+=]|(?<=^\d)[.)](?= )")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})

# These need only the fonts that every TeX installation has.
_LATEX = {
    **{char: "\\" + char for char in "&%#_{}"},
    **{char: f"${char}$" for char in "<>|"},
    **{char: f"{{{char}}}" for char in "[]*`"},  # after \\ or ! they would be read as commands or ligatures
    "$": r"$\$$",
    "\\": r"$\backslash$",
    "~": r"$\sim$",
    "^": r"\^{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "§": r"$^\mathsection$",
    "•": r"$\bullet$",
    "◦": r"$\circ$",
    "–": "--",
    "—": "---",
    "’": "'",
    "‘": "{`}",
    "“": "{``}",
    "”": "{''}",
    **{
        char: f"\\{name}{{}}"
        for char, name in zip("ßæÆœŒøØłŁ", ["ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L"], strict=True)
    },
    **{
        char: "$\\" + unicodedata.name(char).split()[-1].lower().replace("lamda", "lambda") + "$"
        for char in "αβγδεζηθικλμνξπρστυφχψω"
    },
}
_OPENING_QUOTE = re.compile(r"(?<![^\s(\[])'(?=\w)")
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def one_line(text: str) -> str:
    """Without line breaks, terminal escapes or other control characters."""
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


def markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text)).translate(_ENTITIES)


def latex(text: str) -> str:
    """ASCII that pdflatex takes with no package. A character outside its fonts is written as its code point."""
    text = _OPENING_QUOTE.sub("‘", unicodedata.normalize("NFC", one_line(text)))
    return "".join(map(_latex_character, text)) if "--" not in text else "-{}".join(map(latex, text.split("-")))


def _latex_character(char: str) -> str:
    if char in _LATEX or char.isascii():
        return _LATEX.get(char, char)
    base, *accents = list(unicodedata.normalize("NFD", char))
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
    return f"{{[U+{ord(char):04X}]}}"
