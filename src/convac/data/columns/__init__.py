"""What each column of a table holds: its kind, its levels, and how its values are written."""
