"""The public layer, where reading, the oracle and the algorithms are joined."""
