"""Record dtypes, table schemas, commands, events and their codecs."""
