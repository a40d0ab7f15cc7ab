/* Puts threads' steps in one order on any machine, by a means that is no synchronisation: a resource limit. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static inline void reach(int step) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 100 + step;
    setrlimit(RLIMIT_NOFILE, &limit);
}

static inline void await(int step) {
    struct rlimit limit;
    while (getrlimit(RLIMIT_NOFILE, &limit), limit.rlim_cur != 100u + step)
        usleep(200);
}

/* Runs each in a thread of its own. */
static inline void both(void *(*one)(void *), void *(*other)(void *)) {
    pthread_t threads[2];
    reach(0);
    pthread_create(&threads[0], 0, one, (void *)0);
    pthread_create(&threads[1], 0, other, (void *)1);
    pthread_join(threads[0], 0);
    pthread_join(threads[1], 0);
}
