"""The HTML report: one page, with no script, that needs nothing beside it."""
