# The senses of acronyms, from PubMed Central's archives or any source of notes.
command: acronyms mine $corpus --out $out
parameters:
  corpus:
  out:
