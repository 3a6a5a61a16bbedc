"""Explains why a job hangs or died."""
