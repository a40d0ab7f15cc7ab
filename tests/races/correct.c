/* Ways to hand `data` from one thread to another, none of which is a race. */
#define _GNU_SOURCE
#include <assert.h>
#include <linux/futex.h>
#include <malloc.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "turns.h"

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

/* The first thread sets `data` and then does `give`. The second does `take`, and then changes `data`. */
#define HANDOVER(name, give, take) \
    void *name(void *id) {         \
        if (!id) {                 \
            set_data();            \
            give;                  \
        } else {                   \
            take;                  \
            change_data();         \
        }                          \
        return 0;                  \
    }

long data;
__attribute__((noinline)) void set_data(void) { data = 1; }
__attribute__((noinline)) void change_data(void) { data++; }

atomic_int explicit_flag, implicit_flag, counted;
int builtin_flag, word, pipe_ends[2], socket_ends[2], event;
sem_t semaphore;
pthread_barrier_t barrier;
sigset_t usr1;

void wake(void) { while (syscall(SYS_futex, &word, FUTEX_WAKE, 1) < 1) sched_yield(); }
void wait_for_event(void) { poll(&(struct pollfd){event, POLLIN}, 1, -1); }
void wait_for_implicit_flag(void) {
    while (!implicit_flag)
        sched_yield();
}

HANDOVER(by_c11, atomic_store_explicit(&explicit_flag, 1, memory_order_release),
         while (!atomic_load_explicit(&explicit_flag, memory_order_acquire)) sched_yield())
HANDOVER(by_bare_name, atomic_store_explicit(&implicit_flag, 1, memory_order_release), wait_for_implicit_flag())
HANDOVER(by_builtin, STORE(builtin_flag, 1), while (!LOAD(builtin_flag)) sched_yield())
HANDOVER(by_count, atomic_fetch_add(&counted, 1), atomic_fetch_add(&counted, 1); while (counted < 2) sched_yield())
HANDOVER(by_semaphore, sem_post(&semaphore), sem_wait(&semaphore))
HANDOVER(by_barrier, pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier))
HANDOVER(by_futex, wake(), while (syscall(SYS_futex, &word, FUTEX_WAIT, 0, 0)))
HANDOVER(by_pipe, assert(write(pipe_ends[1], "x", 1) == 1), assert(read(pipe_ends[0], (char[1]){}, 1) == 1))
HANDOVER(by_closing, close(socket_ends[1]), assert(read(socket_ends[0], (char[1]){}, 1) == 0))
HANDOVER(by_eventfd, eventfd_write(event, 1), wait_for_event())
HANDOVER(by_signal, kill(getpid(), SIGUSR1), sigwaitinfo(&usr1, 0))
HANDOVER(by_folder, mkdir("done", 0700), while (access("done", F_OK)) usleep(200))

pthread_once_t once = PTHREAD_ONCE_INIT;
void *call_once_(void *id) {
    pthread_once(&once, set_data);
    return (void *)data;
}

void *lock_stream(void *id) {
    flockfile(stdout);
    change_data();
    putc_unlocked('x', stdout);
    funlockfile(stdout);
    return 0;
}

char own_bytes[2];
void *touch_neighbours(void *id) {
    own_bytes[(long)id] = 1;
    return 0;
}

/* gcc compares both fields with one load, and masks the byte between them. */
struct fields { char tag, between; short count; } fields;
__attribute__((noinline)) int is_first(struct fields *it) { return it->tag == 1 && it->count == 2; }
void *compare_around(void *id) {
    if (id)
        fields.between = 1;
    return (void *)(long)is_first(&fields);
}

/* With one arena, the second thread gets the memory that the first has freed. */
void *reuse(void *id) {
    await((long)id);
    void *volatile chunk = malloc(5000);
    memset(chunk, 1, 5000);
    free(chunk);
    reach((long)id + 1);
    return 0;
}

/* A work list's slot is read, written by another thread, and written again with no update lost. */
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
int list[4] = {1}, length = 1;
int pop(void) {
    pthread_mutex_lock(&lock);
    int item = list[--length];
    pthread_mutex_unlock(&lock);
    return item;
}
void push(int item) {
    pthread_mutex_lock(&lock);
    list[length++] = item;
    pthread_mutex_unlock(&lock);
}
void *work_slowly(void *id) {
    int item = pop();
    reach(1);
    await(2);
    push(item + 1);
    return 0;
}
void *work_quickly(void *id) {
    await(1);
    push(5);
    push(pop() + 1);
    pop();
    reach(2);
    return 0;
}

int main(void) {
    assert(!pipe(pipe_ends) && !socketpair(AF_UNIX, SOCK_STREAM, 0, socket_ends));
    mallopt(M_ARENA_MAX, 1);
    event = eventfd(0, 0);
    sem_init(&semaphore, 0, 0);
    pthread_barrier_init(&barrier, 0, 2);
    sigaddset(&usr1, SIGUSR1);
    sigprocmask(SIG_BLOCK, &usr1, 0);
    void *(*cases[])(void *) = {
        by_c11,   by_bare_name, by_builtin, by_count,  by_semaphore, by_barrier,  by_futex,         by_pipe,
        by_closing, by_eventfd, by_signal,  by_folder, call_once_,   lock_stream, touch_neighbours, reuse,
        compare_around,
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        both(cases[i], cases[i]);
    both(work_slowly, work_quickly);
    rmdir("done");
    if (!vfork()) {
        set_data();
        _exit(0);
    }
    change_data();
    wait(0);
}
