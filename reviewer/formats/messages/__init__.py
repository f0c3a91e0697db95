"""Parse chat messages and spans into traces."""
