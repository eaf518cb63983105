"""Reading a `vector.contract` as a product that some matrix unit can take, for every target."""
