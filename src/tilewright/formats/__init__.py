"""Number formats, quantizing and checkpoint files. No IR."""
