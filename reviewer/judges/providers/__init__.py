"""Clients for LLM provider APIs."""
