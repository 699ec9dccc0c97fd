"""Other tools' files, to and from problems and results: one module a format."""
