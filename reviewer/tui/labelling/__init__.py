"""The labelling and adjudication screens."""
