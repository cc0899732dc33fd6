"""jobflow flows that fill a store, and ways to run them."""
