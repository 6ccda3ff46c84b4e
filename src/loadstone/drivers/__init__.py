"""How to reach a database, for sources and destinations alike."""
