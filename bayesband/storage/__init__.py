"""The saved format: its schema, its archive and its migrations. See docs/saved-format.md."""
