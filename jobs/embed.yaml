# One vector for each note that is new or changed.
command: embed --data $data --encoder $encoder --out $out
parameters:
  data:
  out:
  encoder: emilyalsentzer/Bio_ClinicalBERT
