"""The public functions: they check arguments and put the layers together."""
