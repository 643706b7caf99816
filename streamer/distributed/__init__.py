"""The ranks of a training job, and what they tell each other."""
