"""The model of the data behind every probability: priors, noise and evidence. See docs/best.md."""
