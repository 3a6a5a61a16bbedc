"""Renders verdicts as text, JSON, HTML and metrics."""
