// Heat spreads along a rod. The loops' own barriers order the steps.
#include <assert.h>
#include <stdlib.h>

enum { CELLS = 200, STEPS = 8 };

int main(void) {
    double *now = calloc(CELLS, sizeof *now), *next = calloc(CELLS, sizeof *next), heat = 0;
    int warm = 0;
    now[CELLS / 2] = 1024;
#pragma omp parallel num_threads(4)
    for (int step = 0; step < STEPS; step++) {
#pragma omp for
        for (int i = 1; i < CELLS - 1; i++) next[i] = (now[i - 1] + 2 * now[i] + now[i + 1]) / 4;
#pragma omp single
        {
            double *old = now;
            now = next;
            next = old;
        }
    }
#pragma omp parallel for num_threads(4) schedule(dynamic, 10) reduction(+ : heat)
    for (int i = 0; i < CELLS; i++) {
        heat += now[i];
        if (now[i] > 0) {
#pragma omp atomic
            warm++;
        }
    }
    assert(heat == 1024 && warm == 2 * STEPS + 1);
    free(now);
    free(next);
}
