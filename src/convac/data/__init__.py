"""Users' data: its files, its columns and its encoding; and the blob generator."""
