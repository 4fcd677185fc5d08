"""Looks at a task's labels: which are probably wrong, and what more of them would gain."""
