# Type of dementia, with the data, sampling and splits of Kashyap's dissertation.
#
# The grouping of codes is model-made, and has had no clinical review.
name: dementia-type-published
unit: admission
predict: {at: discharge}
inputs: [notes]
note_types: [discharge summary]
label:
  # The first that fits wins, since codes for "dementia in another disease" come with Alzheimer's.
  classes:
    alzheimers: {icd9: [3310], icd10: [G300, G301, G308, G309]}
    vascular: {icd9: [29040-29043], icd10: [F01*]}
    other:
      icd9: [2900, 29010-29013, 29020, 29021, 2903, 29410, 29411, 29420, 29421, 33111, 33119, 33182]
      icd10: [F02*, F03*, G3101, G3109, G3183]
  otherwise: none
mask: [alzheimer*, vascular dementia, multi-infarct dementia, dement*, lewy body, lewy bodies]
# The study had GPT-4 judge its own list, which is from a textbook. See docs/concepts.md.
model: {kind: concepts, concepts: dementia, retrieval: {sentences: 2}}
balance: {most_per_class: {vascular: 213, alzheimers: 1087, other: 2650, none: 3500}}
splits: {calibration: 0.05, test: 0.05}
# Examples only. Set your own.
costs: {false_positive: 10, false_negative: 5, review: 1}
