"""Where the parts meet: runs, verification and evaluation as users call them."""
