"""From a file to a table.

A format (`delimited`, `arff`, `workbook`, `parquet`) gives rows as they were typed, `layout` finds
the header, `records` keeps the rows of data, and `tidy` turns cells into values.
`table` joins these steps.
"""
