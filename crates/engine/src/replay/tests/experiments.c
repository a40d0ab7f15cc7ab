/* As recorded, every gate is shut and the program exits with 0. An experiment opens one by reversing it. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SET(name, condition, a, b) ({ char is_set; \
    asm volatile("cmp %2, %1; .globl " #name "; " #name ": set" #condition " %0" : "=q"(is_set) : "r"(a), "r"(b) : "cc"); \
    is_set; })
#define GATE(name) SET(name, ne, 0, 0)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int turn;
static char *volatile kept;

static void *take_turns(void *parity) {
    pthread_mutex_lock(&lock);
    for (int round = 0; round < 10; round++) {
        while (turn % 2 != (long)parity) pthread_cond_wait(&changed, &lock);
        turn++;
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

static int use_threads(void) {
    pthread_t threads[2];
    for (long i = 0; i < 2; i++) pthread_create(&threads[i], NULL, take_turns, (void *)i);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    return turn;
}

static int use_memory(void) {
    for (int i = 0; i < 100; i++) memset(kept = malloc(10000), i, 10000);
    memset(kept = malloc(1 << 20), 33, 1 << 20);
    kept = realloc(kept, 9 << 20);
    printf("%d\n", kept[(9 << 20) - 1] = kept[5]);
    return kept[(9 << 20) - 1];
}

int main(int argc, char **argv) {
    char first[4], second[4], *volatile buffer = GATE(reads_elsewhere) ? second : first;
    struct pollfd file = {open(argv[0], O_RDONLY), POLLIN};
    poll(&file, 1, -1);
    read(file.fd, buffer, 4);
    if (GATE(polled)) return file.revents;
    if (GATE(exits_thread)) syscall(SYS_exit, 9);
    if (GATE(traps)) asm volatile("int3");
    if (buffer == second) return buffer[1];
    if (GATE(removes_file)) return unlink(argv[0]);
    if (GATE(makes_file)) return creat(strcat(strcpy(malloc(4096), argv[0]), ".new"), 0600);
    if (GATE(uses_threads)) return use_threads();
    if (GATE(uses_memory)) return use_memory();
    if (GATE(times_out)) return pthread_mutex_lock(&lock) + pthread_cond_timedwait(&changed, &lock, &(struct timespec){time(NULL) + 99});
    if (GATE(deadlocks)) return pthread_mutex_lock(&lock) + pthread_mutex_lock(&lock);
    if (GATE(writes_constant)) *(kept = "constant") = 0;
    if (GATE(writes_protected)) *(kept = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) = 0;
    if (GATE(aborts)) abort();
    if (GATE(loops)) for (;;) kept++;
    if (GATE(hoards)) for (;;) kept = malloc(1 << 26);
    if (GATE(fills)) for (kept = malloc(1 << 24);;) {
        void *to = kept;
        long count = 1 << 24;
        asm volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(0) : "memory");
    }
    asm goto("test %%rsp, %%rsp; .globl jumps; jumps: jne 1f; .globl landing; landing: jmp %l0; 1:" ::: "cc" : landed);
    int wrong = SET(below, b, 5, 5) | SET(above, a, 5, 5) << 1 | SET(less, l, 5, 5) << 2 | SET(greater, g, 5, 5) << 3 | SET(sign, s, 5, 5) << 4;
    return wrong | !SET(at_most, le, 5, 5) << 5 | !SET(far_below, b, 1, 5) << 6;
landed:
    return 77;
}
