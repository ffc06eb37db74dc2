"""An evaluation over HTTP: the server and its client."""
