"""From raw scores to verdicts: the evidence accumulator, calibration, thresholds and the decision."""
