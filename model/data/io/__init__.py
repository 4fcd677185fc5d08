"""File formats. `tables` chooses a reader by a file's name, and `writers` chooses a writer."""
