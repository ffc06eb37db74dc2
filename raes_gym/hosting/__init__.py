"""Episodes beyond this process: launchers, HTTP and the Archetype profile."""
