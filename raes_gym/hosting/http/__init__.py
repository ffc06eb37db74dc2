"""One evaluation over HTTP, for a participant that must not share our process."""
