// Posts so many entries to a few accounts. The line marked below runs once for each.
#include <stdio.h>
#include <stdlib.h>

struct account {
    long balance;
    int entries;
};

static struct account accounts[64];
static unsigned seed = 1;

static int next_amount(void) {
    seed = seed * 1103515245 + 12345;
    return (int)(seed >> 16) % 2001 - 1000;
}

static void post(int entry, struct account *to, int amount) {
    to->balance += amount; // logged
    to->entries += entry >= 0;
}

int main(int argc, char **argv) {
    int count = argc > 1 ? atoi(argv[1]) : 0;
    for (int entry = 0; entry < count; entry++)
        post(entry, &accounts[entry % 64], next_amount());
    printf("%ld\n", accounts[0].balance);
    return 0;
}
