"""File input and output for `hubbub flows`."""
