# Opioid use disorder as in Kashyap et al. (2023). It has ICD-9 codes only, so it is for MIMIC-III.
name: opioid-use-disorder-published
unit: admission
predict: {at: discharge}
label:
  codes:
    icd9: [30400-30403, 30470-30473, 30550-30553]
static_fields:
  [admission_type, admission_location, age, ethnicity, sex, insurance, marital_status, religion]
model: {kind: hierarchical, chunk_tokens: 512, event_pooling: start}
balance: {equal_classes: true, one_per_patient: true}
splits: {calibration: 0.1, test: 0.1}
decide: {calibration: isotonic}
repeats: {seeds: 10}
# Examples only. Set your own.
costs: {false_positive: 10, false_negative: 5, review: 1}
