"""Enrolment: quality checks on the audio, and merging the statistics of sessions into a voiceprint."""
