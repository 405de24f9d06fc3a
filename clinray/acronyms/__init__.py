"""Acronyms: their definitions, the inventory of senses, and the expander."""
