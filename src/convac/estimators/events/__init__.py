"""Questions about a table's density: the probability of an event, and a column's distribution."""
