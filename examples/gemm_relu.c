// Calls gemm_relu.mlir, compiled for this CPU. The header passes f16 values as their bits.
#include <stdio.h>

#include "gemm_relu.h"

enum { ONE = 0x3C00, MINUS_ONE = 0xBC00 };

int main(void) {
    uint16_t x[16 * 64], w[16 * 64];
    float y[16 * 16];
    for (int i = 0; i < 16 * 64; i++) {
        x[i] = ONE;
        w[i] = i / 64 % 2 ? MINUS_ONE : ONE;  // every second row is negative
    }
    gemm_relu(x, w, y);
    printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
}
