// bug: atomicity-violation
#include <stdatomic.h>

#include "turns.h"

int session;
int *_Atomic current = &session;

void *log_out(void *id) {
    await(1);
    current = 0; // changed_at
    reach(2);
    return 0;
}

void *serve(void *id) {
    if (current) { // read_at suspect
        reach(1);
        await(2);
        *current = 5; // used_at
    }
    return 0;
}

int main(void) { both(log_out, serve); }
