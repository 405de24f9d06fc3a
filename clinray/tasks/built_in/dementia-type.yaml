# Which type of dementia, if any, does the discharge summary describe without naming it?
#
# The grouping of codes is model-made, and has had no clinical review.
name: dementia-type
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
model: {kind: concepts, concepts: dementia}
balance: {most_per_class: {none: 3500}}
# Examples only. Set your own.
costs: {false_positive: 10, false_negative: 5, review: 1}
