"""Episodes on other machines: the launchers, and Archetype's profile."""
