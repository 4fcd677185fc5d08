"""Says which of a table's other columns would help a task, so that the user can ask for them."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from model.data.io.tables import ID_NAME
from model.errors import InputError
from model.tasks.capabilities import WordLevel
from model.tasks_file.one_task import read_task
from model.tasks_file.side_columns import MEASURED_ROWS, MOST_CLASSES, Signal, describe_column, signal, with_side_cells
from model.tasks_file.spec import MOST_SIDE_COLUMNS
from model.tasks_file.task_data import TaskData
from search.scaffold.tasks import quoted


def side_column_advice(data: TaskData, used: Collection[str]) -> Iterator[str]:
    """Sentences on the columns of the first training file that no task has `used`."""
    signals = _signals(data, used)
    if helpful := [name for name, found in signals.items() if found.helps and not found.gives_answer_away]:
        shares = ", ".join(f"{name!r} ({signals[name].explained:.0%})" for name in helpful)
        yield (
            f"Other columns explain part of the label, and are left out: {shares}. If you will know them when you "
            f"predict, set `columns: {quoted([*data.task.side_names, *helpful])}` in the task."
        )
    if leaking := [repr(name) for name, found in signals.items() if found.gives_answer_away]:
        yield f"Left out, for giving the answer away: {', '.join(leaking)}."


def _signals(data: TaskData, used: Collection[str]) -> dict[str, Signal]:
    task = data.task
    if isinstance(task, WordLevel) or len(task.classes) > MOST_CLASSES:
        return {}
    table = data.files.tables("train")[0]
    taken = set(map(table.find, used))
    others = [name for name in table.columns if table.find(name) not in taken and not ID_NAME.fullmatch(name)]
    names = [name for name in others if name and others.count(name) == 1][:MOST_SIDE_COLUMNS]
    if not names:
        return {}
    rows = next(iter(read_task(task.name, data.files).parts.values())).at_most(MEASURED_ROWS)
    signals = {}
    with suppress(InputError):  # a column that no task reads can't stop `init`
        rows = with_side_cells(rows, table, names, data.files.spec.group)
        for name, cells in zip(names, zip(*rows.side or (), strict=True), strict=True):
            with suppress(InputError):
                signals[name] = signal(task, describe_column(name, cells, data.files.spec.decimal), cells, rows)
    return signals
