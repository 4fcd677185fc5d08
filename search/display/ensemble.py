"""An ensemble beside its members."""

import shlex

from search.display.text import new_console, score_table
from search.selection import Ensemble


def print_ensemble(ensemble: Ensemble) -> None:
    console = new_console()
    rows = [([f"trial {member.number}", member.status], member.scores) for member in ensemble.members]
    rows.append((["ensemble", ensemble.method], ensemble.scores))
    console.print(f"Dev scores in the search {ensemble.search}:\n")
    console.print(score_table(["model", ""], rows, ensemble.tasks, ensemble.baselines))
    predict = ["python", "-m", "search.predict", str(ensemble.folder), "FILE", "--task", ensemble.tasks[0].name]
    console.print(
        f"\n{ensemble.verdict()}\nMembers were chosen on dev, so expect somewhat lower scores on new data.\n"
        f"Wrote {ensemble.folder}\n\nNext:\n  {shlex.join(predict)} --out predictions.csv",
        soft_wrap=True,
    )
