"""The run format: store, writer, reader, manifest and integrity."""
