# Is this finished admission coded for depression, for anxiety, for both or for neither?
#
# The grouping of codes is model-made, and has had no clinical review.
name: depression-vs-anxiety
unit: admission
predict: {at: discharge}
label:
  targets:
    depression: {icd9: [311, 29620], icd10: [F329, F32A]}
    anxiety: {icd9: [30000], icd10: [F419]}
# Examples only. Set your own.
costs: {false_positive: 10, false_negative: 5, review: 1}
