"""From a tasks file and the tables that it names to each task's checked examples."""
