"""Device simulator: checks a model's memory use, real-time performance and accuracy over a simulated channel."""
