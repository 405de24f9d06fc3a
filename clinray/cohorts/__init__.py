"""From records to examples, with their labels and splits."""
