"""One module for each dialect, imported when the first of its ops runs."""
