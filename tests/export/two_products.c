/* Checks two exports of configs/gemm.toml in one program. .ci/wine builds it for Windows. */
#include <stdio.h>

#include "first.h"
#include "second.h"

enum { M = first_M, N = first_N, K = first_K };
static float A[M * K], B[K * N], C[M * N], D[M * N];

int main(void) {
    for (int i = 0; i < M * K; i++) A[i] = i % 7 - 3;
    for (int i = 0; i < K * N; i++) B[i] = i % 5 - 2;
    int faults = first(A, B, C) + second(A, B, D) + (first(A, B, A) != AUTOTUNE_OVERLAP);
    for (int m = 0; m < M; m++)
        for (int n = 0; n < N; n++) {
            float sum = 0;
            for (int k = 0; k < K; k++) sum += A[m * K + k] * B[k * N + n];
            faults += C[m * N + n] != sum || D[m * N + n] != sum;
        }
    printf("two exports, called from C: %d faults\n", faults);
    return faults != 0;
}
