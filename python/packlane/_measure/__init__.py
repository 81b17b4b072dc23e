"""Measuring a model: its speed, memory and accuracy."""
