"""Checks the input once, chooses device and engine, and hands results back as they came."""
