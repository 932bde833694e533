"""Between samples as users hold them and the arrays that networks read."""
