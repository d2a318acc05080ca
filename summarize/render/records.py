"""JSON: everything that a summary holds."""

from __future__ import annotations

from summarize.render.text import Page
from summarize.saved import to_json
from summarize.view import View


def render(view: View, page: Page) -> str:
    return to_json(view.graph, view.options)
