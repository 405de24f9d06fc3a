# Will an opioid be ordered after the first 24 hours of this admission?
#
# Admissions that have an order by then, or that have ended, are left out. The drugs' names are
# deleted from everyone's notes and events. The additions to the published list are model-made,
# and have had no clinical review.
name: opioid-prescription
unit: admission
predict: {at: admission, hours: 24}
label:
  drugs: [
    alfentanil, buprenorphine, butorphanol, codeine, Darvocet, Demerol, dihydrocodeine,
    Dilaudid, Duragesic, Endocet, fentanyl, Guiatuss AC, hydrocodone, hydromorphone,
    levorphanol, Lorcet, Lortab, meperidine, methadone, morphine, MS Contin, nalbuphine, Norco,
    Nucynta, Opana, opium, oxycodone, OxyContin, oxymorphone, pentazocine, Percocet,
    propoxyphene, remifentanil, Roxicet, Roxicodone, Suboxone, Subutex, sufentanil, tapentadol,
    tramadol, Tussionex, Tylenol with Codeine, Ultracet, Ultram, Vicodin,
  ]
# Examples only. Set your own.
costs: {false_positive: 10, false_negative: 5, review: 1}
