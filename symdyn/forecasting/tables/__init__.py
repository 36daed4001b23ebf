"""Features, labels and groups, streamed from files, frames and arrays."""
