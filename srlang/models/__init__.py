"""Fitted models: prediction, refitting, uncertainty and canonical form."""
