"""The server, with the APIs of OpenAI and Anthropic. docs/server.md is its manual."""
