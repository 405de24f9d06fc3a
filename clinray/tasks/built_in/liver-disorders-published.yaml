# Liver disorders, with the data, sampling and splits of Kashyap's dissertation.
#
# The grouping of codes is model-made, and has had no clinical review.
name: liver-disorders-published
unit: admission
predict: {at: discharge}
inputs: [notes]
note_types: [discharge summary]
label:
  targets:
    alcoholic-cirrhosis: {icd9: [5712], icd10: [K7030, K7031]}
    other-cirrhosis: {icd9: [5715, 5716], icd10: [K743-K745, K7460, K7469]}
    # K7682 is recent. Before it, liver failure with coma is the nearest code.
    hepatic-encephalopathy: {icd9: [5722], icd10: [K7682, K7041, K7201, K7211, K7291]}
    portal-hypertension: {icd9: [5723], icd10: [K766]}
mask: [
  alcoholic cirrhosis, etoh cirrhosis, cirrho*, hepatic encephalopathy, encephalopath*,
  portal hypertensi*, portal htn,
]
balance: {most_per_class: {none: 1500}}
# The study had GPT-4 judge its own list, which is from a textbook. See docs/concepts.md.
model: {kind: concepts, concepts: liver-disorders, retrieval: {sentences: 2}}
splits: {calibration: 0.1, test: 0.1}
# Examples only. Set your own.
costs: {false_positive: 10, false_negative: 5, review: 1}
