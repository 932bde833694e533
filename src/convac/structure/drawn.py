"""Drawing in a notebook: the one call upward, made only when a notebook asks."""


class Drawn:
    """Something that a notebook shows as its text and a figure."""

    def _repr_html_(self) -> str | None:
        from convac.report.notebook import as_html

        return as_html(self)
