"""Studies: several algorithms, each trained several times, on several tasks. And leaderboards."""
