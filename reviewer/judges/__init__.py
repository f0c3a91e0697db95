"""Judge implementations and the runner that calls them."""
