"""The SQLite file of a recording. It stores the model's records, and knows no more of them."""
