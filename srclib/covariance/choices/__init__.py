"""The automatic choices of `SparseCovariance`: a base, and how to regularize it."""
