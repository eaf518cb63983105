"""Reading weights from files, and writing our own."""
