# Which of four liver disorders does the discharge summary describe without naming them?
#
# The grouping of codes is model-made, and has had no clinical review.
name: liver-disorders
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
model: {kind: concepts, concepts: liver-disorders}
balance: {most_per_class: {none: 1500}}
# Examples only. Set your own.
costs: {false_positive: 10, false_negative: 5, review: 1}
