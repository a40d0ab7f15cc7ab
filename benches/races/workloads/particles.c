// Each step, every thread reads all the particles and moves its own share of them.
#include <math.h>
#include <pthread.h>
#include <stdio.h>

enum { THREADS = 4, PARTICLES = 1200, STEPS = 50 };
struct particle { double x, y, speed_x, speed_y; };
static struct particle states[2][PARTICLES];
static pthread_barrier_t step_done;

static struct particle moved(struct particle it, const struct particle *all) {
    for (int other = 0; other < PARTICLES; other++) {
        double dx = all[other].x - it.x, dy = all[other].y - it.y, square = dx * dx + dy * dy + 0.1;
        double pull = 0.01 / (square * sqrt(square));
        it.speed_x += dx * pull;
        it.speed_y += dy * pull;
    }
    it.x += it.speed_x;
    it.y += it.speed_y;
    return it;
}

static void *simulate(void *first) {
    for (int step = 0; step < STEPS; step++) {
        const struct particle *now = states[step % 2];
        for (long i = (long)first; i < PARTICLES; i += THREADS) states[(step + 1) % 2][i] = moved(now[i], now);
        pthread_barrier_wait(&step_done);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < PARTICLES; i++) states[0][i] = (struct particle){i % 40, i / 40};
    pthread_barrier_init(&step_done, NULL, THREADS);
    for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, simulate, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    printf("%f\n", states[0][0].x);
}
