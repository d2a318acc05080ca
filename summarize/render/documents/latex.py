"""A booktabs table for papers. It is as wide as the text, and a long one runs over pages."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from itertools import chain

from summarize.records.units import printable
from summarize.render import captions, cells, legend, names
from summarize.render.alarms import alarms
from summarize.render.page import Page
from summarize.view import View

_ESCAPES = (
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after a line's \\ they would be its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--", "…": r"\dots{}"}
    | {"×": r"$\times$", "·": r"$\cdot$", "≥": r"$\geq$", "≈": r"$\approx$", "›": r"$\to$"}
    | {"²": "$^2$", "³": "$^3$", "\N{MICRO SIGN}": r"$\mu$"}
)
_GREEK = """
    alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau
    upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega
""".split()
_ESCAPES |= {c: f"$\\{name}$" for c, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK)}
_ACCENTS = {
    "\u0300": "`",
    "\u0301": "'",
    "\u0302": "^",
    "\u0303": "~",
    "\u0308": '"',
    "\u0327": "c",
}
_ROWS_ON_A_PAGE = 40
_PADDING = 0.4  # in em, on each side of a cell
_SMALL = rf"\footnotesize\setlength{{\tabcolsep}}{{{_PADDING}em}}"
_TEXT_EM, _NORMAL_TEXT_EM = 40, 33  # the width of `article` at that size, and at the normal one
_MOST_EM_FOR_FIGURES = 28
_INDENT = r"\leftskip{:.1f}em\hangindent1em\relax "
_LEFT, _RIGHT = r"\raggedright ", r"\raggedleft "
_LEAST_EM = 5
_LONG_WORD = re.compile(r"\S{10,}")
_BREAK = re.compile(r"(?<=[._×=])(?=\w)|(?<=[a-z])(?=[A-Z])")


def render(view: View, page: Page) -> str:
    shown = [name for name in cells.document_columns(view) if name != "histogram"]
    if view.options.columns is None and "input" in shown:
        shown.remove("input")  # it repeats the output of the row before, and there is no room
    columns = [
        [
            cells.column_title(view, name),
            *cells.column_cells(view, name, detailed=False, rounded=True),
        ]
        for name in shown
    ]
    widths = _widths(shown, columns)
    layout = _paragraph(rf"\linewidth-{sum(widths):.1f}em")
    layout += "".join(_paragraph(f"{width}em") for width in widths)
    layers = ["Layer"] + [
        _INDENT.format(0.6 * min(row.depth - 1, 8)) + _escape(names.tagged_name(row))
        for row in view.rows
    ]
    sides = [_RIGHT if cells.COLUMNS[name].is_number else _LEFT for name in shown]
    rows = []
    for layer, *texts in zip(layers, *columns):
        figures = [side + _escape(text) if text else "" for side, text in zip(sides, texts)]
        rows.append([_LEFT + layer, *figures])
    facts = captions.total_lines(view)
    if marks := legend.legend_text(view, chain.from_iterable(columns)):
        facts.append(f"{legend.LABEL}: {marks}")
    facts += [*alarms(view.graph), *view.graph.note_texts]
    ending = [r"\midrule", *_across(facts, len(shown) + 1), r"\bottomrule"]
    is_long = len(view.rows) + len(facts) > _ROWS_ON_A_PAGE
    return _table(f"{page.text(captions.title(view))}. ", layout, rows, ending, is_long=is_long)


def plain_table(rows: list[list[str]], left: int, notes: list[str], comments: list[str]) -> str:
    """A `tabular` for a person to edit. Its first row is the header, and `left` columns hold words.

    One that is too wide for `article` is set smaller.
    """
    is_wide = _width_em(rows) + _PADDING * len(rows[0]) > _NORMAL_TEXT_EM
    layout = "l" * left + "r" * (len(rows[0]) - left)
    escaped = [[_escape(cell, may_break=False) for cell in row] for row in rows]
    sizes = [max(map(len, column)) for column in zip(*escaped)]
    header, *body = ["  " + " & ".join(map(str.ljust, row, sizes)) + r" \\" for row in escaped]
    lines = [
        rf"\begin{{tabular}}{{{layout}}}",
        *(r"  \toprule", header, r"  \midrule", *body, r"  \bottomrule"),
        r"\end{tabular}",
    ]
    if is_wide:
        lines = [rf"{{{_SMALL}\noindent", *lines[:-1], lines[-1] + "}"]
    lines += [
        rf"\par{{\footnotesize\raggedright {_escape(note, may_break=False)}\par}}" for note in notes
    ]
    if not fits_the_text(rows):
        comments = [*comments, "This table may be wider than the text."]
    comments = [r"Needs \usepackage{booktabs}.", *comments]
    return "\n".join([*(f"% {printable(comment)}" for comment in comments), *lines])


def fits_the_text(rows: list[list[str]]) -> bool:
    """Whether `plain_table` would be no wider than the text of an `article`."""
    return _width_em(rows) <= _TEXT_EM


def _width_em(rows: list[list[str]]) -> float:
    return sum(map(_column_em, zip(*rows)))


def _table(
    comment: str, layout: str, rows: list[list[str]], ending: list[str], *, is_long: bool
) -> str:
    """Wrap rows of LaTeX cells, and the lines after them, in a `tabular` or a `longtable`."""
    header, *body = [" & ".join(row) + r" \tabularnewline" for row in rows]
    kind, packages = ("longtable", "booktabs,longtable") if is_long else ("tabular", "booktabs")
    lines = [
        rf"% {comment}Needs \usepackage{{{packages}}}.",
        "{" + _SMALL + ("" if is_long else r"\noindent"),
        rf"\begin{{{kind}}}{{{layout}}}",
        r"\toprule",
        header,
        r"\midrule \endhead" if is_long else r"\midrule",
    ]
    return "\n".join([*lines, *body, *ending, rf"\end{{{kind}}}}}"])


def _across(texts: list[str], columns: int) -> list[str]:
    """A line for each text that spans all the columns."""
    layout = _paragraph(r"\linewidth")
    cell = rf"\multicolumn{{{columns}}}{{{layout}}}"
    return [rf"{cell}{{{_LEFT}{_escape(text)}}} \tabularnewline" for text in texts]


def _widths(shown: list[str], columns: list[list[str]]) -> list[float]:
    """The columns' widths in em. Where they are too many, those that can wrap are narrowed."""
    widths = [_column_em(column) for column in columns]
    wrapping = [at for at, name in enumerate(shown) if not cells.COLUMNS[name].is_number]
    while wrapping and sum(widths) > _MOST_EM_FOR_FIGURES:
        widest = max(wrapping, key=widths.__getitem__)
        if widths[widest] < _LEAST_EM:
            break
        widths[widest] *= 0.95
    return [round(width, 1) for width in widths]


def _paragraph(width: str) -> str:
    """The specification of a wrapping column that is `width` wide, padding included."""
    return rf"p{{\dimexpr{width}-2\tabcolsep\relax}}"


def _column_em(texts: Iterable[str]) -> float:
    """A little more than the width of the longest text in Computer Modern, with padding."""
    return max(sum(map(_character_em, text)) for text in texts) + 2 * _PADDING


def _character_em(character: str) -> float:
    if character in "×≥≈%+mw" or character.isupper():
        return 0.85
    return 0.34 if character in " .,i" else 0.55


def _escape(words: str, *, may_break: bool = True) -> str:
    """Write the words for any LaTeX engine. A long name may break at a dot or a capital letter."""
    words = printable(words)
    if may_break:
        words = _LONG_WORD.sub(lambda word: _BREAK.sub("\0", word[0]), words)
    return "".join([r"\allowbreak{}" if c == "\0" else _character(c) for c in words])


def _character(character: str) -> str:
    if character in _ESCAPES or character.isascii():
        return _ESCAPES.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"{{[U+{ord(character):04X}]}}"  # the standard fonts have no glyph for it
