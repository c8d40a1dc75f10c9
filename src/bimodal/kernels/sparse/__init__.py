"""Compiled loops on sparse rows."""
