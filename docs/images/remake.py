"""Photographs `laneway demo` and its report. Needs tmux and Chromium.

From the repository's root: uv run python -m docs.images.remake
"""

import io
import os
import tempfile
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from tests.support.browser import Browser, open_browser
from tests.support.terminal import open_terminal

HERE = Path(__file__).parent
COLOURS = [(72, 79, 88), (255, 123, 114), (63, 185, 80), (210, 153, 34), (88, 166, 255), (188, 140, 255)]
THEME = TerminalTheme((13, 17, 23), (230, 237, 243), [*COLOURS, (57, 197, 207), (177, 186, 196)])
FRAME = (
    '<meta charset="utf-8"><body style="margin:0;background:{background};color:{foreground}">'
    '<pre style="margin:0;padding:14px;width:80ch;font:14px/1.3 DejaVu Sans Mono,monospace">{code}</pre>'
)


def photograph_screen(browser: Browser, screen: str, page: Path, picture: Path) -> None:
    console = Console(file=io.StringIO(), record=True, width=80)
    console.print(Text.from_ansi(screen.strip("\n")), soft_wrap=True)
    page.write_text(console.export_html(theme=THEME, code_format=FRAME, inline_styles=True))
    browser.open(page)
    box = browser.value_of("document.querySelector('pre').getBoundingClientRect().toJSON()")
    browser.photograph(picture, width=box["width"], height=box["height"])


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with open_terminal(folder, dict(os.environ), rows=100) as terminal:
            terminal.run("laneway", "demo", "--dir", "demo")
            screen = terminal.wait_for("turned down", "repair 2.*[A-Z]", "ahead of", colours=True)
            assert terminal.exit_status() == 0
            whole = terminal.wait_for("The repository stays", colours=True)
            terminal.run("cd", "demo/expenses", then="&& laneway report expenses -o ../../report.html")
            terminal.wait_for("Wrote")
        with open_browser() as browser:
            story = whole.partition("\n\n")[2].partition("The repository stays")[0]
            photograph_screen(browser, story, folder / "screen.html", HERE / "demo.png")
            live = screen[screen.index("$ laneway run") :]
            photograph_screen(browser, live, folder / "screen.html", HERE / "live-view.png")
            browser.open(folder / "report.html", width=900)
            height = browser.value_of("document.querySelector('footer').offsetTop")
            browser.photograph(HERE / "report.png", width=900, height=height - 8)


if __name__ == "__main__":
    main()
