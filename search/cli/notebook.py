"""A table that redraws itself in a Jupyter notebook. It needs no widgets."""

import io
import sys

from rich.console import RenderableType

from search.cli.tables import new_console


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class NotebookTable:
    """One output of the running cell. It is plain text, so a user's labels can't become markup."""

    def __init__(self) -> None:
        from IPython.display import display  # only a notebook has it

        self._output = display({"text/plain": ""}, raw=True, display_id=True)

    def update(self, content: RenderableType, refresh: bool = True) -> None:
        """Called as rich's `Live.update` is. It always redraws."""
        new_console(text := io.StringIO()).print(content)
        self._output.update({"text/plain": text.getvalue()}, raw=True)
