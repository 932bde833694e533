"""One module per command, each holding a function of its own name.

They import the library inside that function, so that `--help` stays instant.
"""
