"""Map table columns to traces and scores."""
