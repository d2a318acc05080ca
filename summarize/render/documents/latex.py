"""A booktabs table for papers. It is as wide as the text, and a long one runs over pages."""

from __future__ import annotations

import re
import unicodedata

from summarize.records.units import printable
from summarize.render import captions, cells, names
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
_TEXT_EM = 40  # what `article` has at this size
_MOST_EM_FOR_FIGURES = 28
_INDENT = r"\leftskip{:.1f}em\hangindent1em\relax "
_LEAST_EM = 5
_LONG_WORD = re.compile(r"\S{10,}")
_BREAK = re.compile(r"(?<=[._×=])(?=\w)|(?<=[a-z])(?=[A-Z])")


def render(view: View, page: Page) -> str:
    shown = [name for name in cells.document_columns(view) if name != "histogram"]
    if view.options.columns is None and "input" in shown:
        shown.remove("input")  # it repeats the output of the row before, and there is no room
    columns = [
        [cells.COLUMNS[name].title, *cells.column_cells(view, name, detailed=False, rounded=True)]
        for name in shown
    ]
    widths = _widths(shown, columns)
    layout = _paragraph(rf"\linewidth-{sum(widths):.1f}em")
    layout += "".join(_paragraph(f"{width}em") for width in widths)
    layers = ["Layer"] + [
        _INDENT.format(0.6 * min(row.depth - 1, 8)) + _escape(names.tagged_name(row))
        for row in view.rows
    ]
    sides = ["raggedleft" if cells.COLUMNS[name].is_number else "raggedright" for name in shown]
    header, *body = [
        " & ".join(
            [
                rf"\raggedright {layer}",
                *(f"\\{side} {_escape(cell)}" * bool(cell) for side, cell in zip(sides, row)),
            ]
        )
        + r" \tabularnewline"
        for layer, *row in zip(layers, *columns)
    ]
    facts = [f"{label}: {text}" for label, text in captions.totals(view)]
    facts += [*alarms(view.graph), *view.graph.note_texts]
    whole = _paragraph(r"\linewidth")
    across = rf"\multicolumn{{{len(shown) + 1}}}{{{whole}}}"
    is_long = len(body) + len(facts) > _ROWS_ON_A_PAGE
    kind, packages = ("longtable", "booktabs,longtable") if is_long else ("tabular", "booktabs")
    return "\n".join(
        [
            f"% {page.text(captions.title(view))}. Needs \\usepackage{{{packages}}}.",
            rf"{{\footnotesize\setlength{{\tabcolsep}}{{{_PADDING}em}}"
            + r"\noindent" * (not is_long),
            f"\\begin{{{kind}}}{{{layout}}}",
            *(r"\toprule", header, r"\midrule" + r" \endhead" * is_long, *body, r"\midrule"),
            *(rf"{across}{{\raggedright {_escape(fact)}}} \tabularnewline" for fact in facts),
            *(r"\bottomrule", f"\\end{{{kind}}}}}"),
        ]
    )


def plain_table(rows: list[list[str]], left: int, notes: list[str]) -> str:
    """A header and rows. The first `left` columns hold words, which wrap if room is short."""
    widths = [max(map(_em, column)) + 2 * _PADDING for column in zip(*rows)]
    room = max(_TEXT_EM - sum(widths[left:]), left * _LEAST_EM)
    while sum(widths[:left]) > room:
        widths[widths.index(max(widths[:left]))] *= 0.95
    layout = "".join(_paragraph(f"{width:.1f}em") for width in widths[:left])
    header, *body = [
        " & ".join(r"\raggedright " * (at < left) + _escape(cell) for at, cell in enumerate(row))
        + r" \tabularnewline"
        for row in rows
    ]
    across = rf"\multicolumn{{{len(widths)}}}{{{_paragraph(f'{sum(widths):.1f}em')}}}"
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            rf"{{\footnotesize\setlength{{\tabcolsep}}{{{_PADDING}em}}\noindent",
            rf"\begin{{tabular}}{{{layout}{'r' * (len(widths) - left)}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            *(rf"{across}{{\raggedright {_escape(note)}}} \tabularnewline" for note in notes),
            r"\end{tabular}}",
        ]
    )


def _widths(shown: list[str], columns: list[list[str]]) -> list[float]:
    """The columns' widths in em. Where they are too many, those that can wrap are narrowed."""
    widths = [max(map(_em, column)) + 2 * _PADDING for column in columns]
    wrapping = [at for at, name in enumerate(shown) if not cells.COLUMNS[name].is_number]
    while wrapping and sum(widths) > _MOST_EM_FOR_FIGURES:
        widest = max(wrapping, key=widths.__getitem__)
        if widths[widest] < _LEAST_EM:
            break
        widths[widest] *= 0.95
    return [round(width, 1) for width in widths]


def _paragraph(width: str) -> str:
    """A column that takes up so much, with its padding."""
    return rf"p{{\dimexpr{width}-2\tabcolsep\relax}}"


def _em(words: str) -> float:
    """A little more than the words' width in Computer Modern."""
    return sum(
        0.85 if c in "×≥≈%+mw" or c.isupper() else 0.34 if c in " .,i" else 0.55 for c in words
    )


def _escape(words: str) -> str:
    """The words for any LaTeX engine. A long one may break between its parts."""
    words = _LONG_WORD.sub(lambda word: _BREAK.sub("\0", word[0]), printable(words))
    return "".join([r"\allowbreak{}" if c == "\0" else _character(c) for c in words])


def _character(character: str) -> str:
    if character in _ESCAPES or character.isascii():
        return _ESCAPES.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"{{[U+{ord(character):04X}]}}"  # the standard fonts have no glyph for it
