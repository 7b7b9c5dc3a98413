"""From a formula's text to its response, terms and offsets."""
