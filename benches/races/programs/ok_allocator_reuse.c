// Threads that share nothing but the allocator, which hands one's freed memory to another.
#include <assert.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 3 };

static void *build_reports(void *letter) {
    for (int report = 0; report < 6; report++) {
        char *text = NULL;
        size_t length = 0;
        for (size_t wanted = 100; wanted < 50000; length = wanted, wanted *= 4) {
            text = realloc(text, wanted + 1);
            memset(text + length, *(char *)letter, wanted - length);
            text[wanted] = '\0';
        }
        assert(strspn(text, letter) == length);
        free(text);
        sched_yield();
    }
    return NULL;
}

int main(void) {
    static char letters[THREADS][2] = {"a", "b", "c"};
    pthread_t threads[THREADS];
    // As servers do to save memory.
    mallopt(M_ARENA_MAX, 1);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, build_reports, letters[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}
