// The loop sums into a shared variable, with no reduction clause.
#include <stdio.h>

enum { LENGTH = 400 };

int main(void) {
    double a[LENGTH], b[LENGTH], product = 0;
    for (int i = 0; i < LENGTH; i++) a[i] = i, b[i] = 1.0 / (i + 1);
    // An optimiser keeps the sum in a register, and its load and store may get the lines of the loop's head.
#pragma omp parallel for num_threads(4) // BUG
    for (int i = 0; i < LENGTH; i++)    // BUG
        product += a[i] * b[i];         // BUG
    printf("%f\n", product);
}
