# Search the champion's thresholds for other costs, and register a version with the same weights.
command: >-
  thresholds $model@champion
  --false-positive $false_positive --false-negative $false_negative --review $review
parameters:
  model:
  false_positive:
  false_negative:
  review: 1
