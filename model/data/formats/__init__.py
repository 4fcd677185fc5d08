"""One reader for each file format. `model.data.tables` chooses among them."""
