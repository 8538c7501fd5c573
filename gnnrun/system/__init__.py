"""The process and its machine: import patches, memory, files and distributed training."""
