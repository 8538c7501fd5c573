"""One module for each family of file formats. Each converts a file's content to a `Table`."""
