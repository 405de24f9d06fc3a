"""A seeded synthetic hospital, in the formats of MIMIC-III and MIMIC-IV."""
