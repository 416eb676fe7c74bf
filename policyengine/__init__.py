"""A policy engine for the tool use of LLM agents."""
