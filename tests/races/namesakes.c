/* Each plain variable races, though an atomic elsewhere has its name. The atomics do not. */
#include <stdatomic.h>

#include "turns.h"

#define SHARED _Atomic

struct { atomic_int count, hits; SHARED int state; } safe[1], *to_safe = safe;
struct { union { int hits; }; } unsafe[1], *to_unsafe = unsafe;
int count, flag;

void raise_flag(atomic_int *flag) { *flag = 1; }

#define IN_TURN(name) void *name(void *id) { await((long)id); name##_step(); reach((long)id + 1); return 0; }

void atomics_step(void) {
    static volatile int _Thread_local seen;
    seen = to_safe->count + safe[0].hits;
    seen = to_safe->state;
    to_safe->state = seen + 1;
    raise_flag(&safe[0].count);
}

void global_step(void) { count++; }
void member_step(void) { to_unsafe->hits++; }
void parameter_step(void) { flag++; }

IN_TURN(atomics) IN_TURN(global) IN_TURN(member) IN_TURN(parameter)

int main(void) {
    both(atomics, atomics);
    both(global, global);
    both(member, member);
    both(parameter, parameter);
}
