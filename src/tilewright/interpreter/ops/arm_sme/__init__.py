"""The `arm_sme` dialect. The streaming vector length is 128 × vscale bits."""
