/* A header's length is taken from a packet that is shorter than the header. */
#include <stdlib.h>
#include <string.h>

struct packet { unsigned char bytes[64]; size_t size; };

static size_t payload_size(const struct packet *p) {
    return p->size - 8; /* MISTAKE */
}

static unsigned checksum(const unsigned char *bytes, size_t count) {
    unsigned sum = 0;
    while (count--) sum += *bytes++;
    return sum;
}

static unsigned receive(size_t size) {
    struct packet *p = calloc(1, sizeof *p);
    p->size = size;
    unsigned sum = checksum(p->bytes + 8, payload_size(p));
    free(p);
    return sum;
}

int main(void) {
    unsigned sum = 0;
    for (size_t size = 60; size > 0; size--) sum += receive(size);
    return sum;
}
