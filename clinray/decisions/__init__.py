"""From probabilities to decisions: calibration, costs and thresholds."""
