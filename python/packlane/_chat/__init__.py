"""Thoughts, tool calls and grammars: what a reply holds besides plain text. docs/tools.md is the manual."""
