"""Protobuf's wire format, for many messages at once."""
