"""Reads Excel and OpenDocument spreadsheets."""

from pathlib import Path
from typing import Any

from model.data.io.grid import grid_source
from model.data.io.options import ReadOptions, Source
from model.errors import InputError

SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read_sheet(path: Path, options: ReadOptions) -> Source:
    rows = sheet_frame(path, options, header=None).to_numpy().tolist()
    return grid_source(path, lambda: rows, options, unnamed="Unnamed: ")


def sheet_frame(path: Path, options: ReadOptions, header: int | None) -> Any:
    """The chosen sheet as a pandas DataFrame of text. `header` is the index of the header row, if any."""
    import pandas as pd

    layout = {"header": header, "skiprows": options.skip_rows}
    try:
        sheet = pd.read_excel(path, options.sheet or 0, engine="calamine", dtype=str, na_filter=False, **layout)
    except Exception as error:  # calamine's errors share no base class with pandas'
        raise InputError(f"{path} can't be read as a spreadsheet: {error}") from error
    if sheet.columns.empty:
        raise InputError(f"{path}: the sheet is empty. Name another with `sheet`.")
    return sheet.astype(object).rename(columns=str)
