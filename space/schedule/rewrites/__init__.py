"""Steps that replace a stage by others, which compute the same with less work."""
