"""Code generation for every GPU. A `Vendor` record says what differs."""
