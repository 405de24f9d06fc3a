# Depression against anxiety as in Chen, Mohit and Tong's report. It cannot be promoted.
#
# Its population is the admissions with exactly one of two ICD-10 codes, so it is for MIMIC-IV.
# For the study's other model, add --set model.kind=svm.
name: depression-vs-anxiety-published
unit: admission
predict: {at: discharge}
inputs: [notes]
note_types: [discharge summary]
label:
  classes:
    depression: {icd10: [F329]}
    anxiety: {icd10: [F419]}
  overlap: exclude
  positive: depression
model: {kind: mlp, longest_ngram: 1, stem: true, drop_stop_words: true}
balance: {most_per_class: {depression: 1000, anxiety: 1000}, equal_classes: true}
decide: {calibration: none, lower: 0.2, upper: 0.9}
repeats: {folds: 5}
# Examples only. Set your own.
costs: {false_positive: 10, false_negative: 5, review: 1}
