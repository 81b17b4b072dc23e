"""The OpenAI-compatible server. docs/server.md is its manual."""
