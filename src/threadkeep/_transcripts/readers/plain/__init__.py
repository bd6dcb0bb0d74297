"""Reads lists of messages, requests, logs and exports, and the objects that wrap them."""
