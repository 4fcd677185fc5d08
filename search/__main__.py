"""Lists the commands."""

from importlib import import_module

COMMANDS = ("init", "run", "ensemble", "predict", "report", "distill", "export", "fewshot")

if __name__ == "__main__":
    print("minbert-search: hyperparameter search for multi-task BERT\n")
    for command in COMMANDS:
        print(f"  python -m search.{command:<9} {import_module(f'search.{command}').__doc__}")
    print("\nEach takes --help. To try it: python -m search.run spaces/demo.yaml")
