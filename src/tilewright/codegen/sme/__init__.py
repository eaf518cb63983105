"""Code generation for scalable vectors and SME."""
