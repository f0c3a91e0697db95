"""Draw stratified samples of traces for labelling."""
