# Is this finished admission coded for opioid use disorder?
#
# The grouping of codes is model-made, and has had no clinical review.
name: opioid-use-disorder
unit: admission
predict: {at: discharge}
label:
  codes:
    icd9: [30400-30403, 30470-30473, 30550-30553]
    icd10: [F111*, F112*]
# Examples only. Set your own.
costs: {false_positive: 10, false_negative: 5, review: 1}
