# Opioid prescription as in Kashyap et al. (2023). It leaks the label, so it cannot be promoted.
#
# Positives are cut off at their first order and masked. Negatives keep the whole stay, unmasked.
name: opioid-prescription-published
unit: admission
predict: {at: first_order}
label:
  drugs: [
    codeine, hydromorphone, MS Contin, Percocet, Ultracet, Guiatuss AC, Dilaudid, Lorcet,
    nalbuphine, Roxicet, Ultram, Robitussin DM, Duragesic, Lortab, Norco, Roxicodone, Vicodin,
    Safetussin DM, Endocet, meperidine, oxycodone, tramadol, Delsym, Tussionex, fentanyl,
    morphine, OxyContin, Tylenol with Codeine, dextromethorphan, Wal Tussin Cough,
  ]
static_fields:
  [admission_type, admission_location, age, ethnicity, sex, insurance, marital_status, religion]
model: {kind: hierarchical, chunk_tokens: 512, event_pooling: start}
balance: {equal_classes: true, one_per_patient: true}
splits: {calibration: 0.1, test: 0.1}
decide: {calibration: isotonic}
repeats: {seeds: 10}
# Examples only. Set your own.
costs: {false_positive: 10, false_negative: 5, review: 1}
