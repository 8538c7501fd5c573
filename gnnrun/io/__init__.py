"""Convert files, data frames and graph objects to Arrow tables.

``reader.read_table`` is the entry point. It detects the format and calls a module of ``formats``.
"""
