"""Tables in files. Each format's module has an `open_table`, which `table.open_table` calls.

Text and workbooks leave their shape open: `layout` finds the header, and `records` the data.
"""
