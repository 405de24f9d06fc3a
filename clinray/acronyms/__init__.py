"""Acronyms: their definitions in text, JATS articles, and the inventory of senses."""
