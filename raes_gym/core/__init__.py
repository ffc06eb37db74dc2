"""Errors, endings and the codec for Gymnasium spaces."""
