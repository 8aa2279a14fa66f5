"""Fitting parameters: vector math, a SIMD interpreter, losses and Levenberg-Marquardt."""
