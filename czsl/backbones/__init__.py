"""Image -> tokens [B, T, D], global token first."""
