"""`Run` and the public functions, each of which joins the parts below."""
