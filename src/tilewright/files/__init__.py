"""Reading and writing files of any kind, safely and with clear errors."""
