/* A check is too strict. Its error is handed up through three callers, and asserted on. */
#include <assert.h>
#include <string.h>

static int check_port(int port) {
    if (port < 1 || port >= 65535) return -1; /* MISTAKE */
    return 0;
}

static int check_address(const char *host, int port) {
    if (strlen(host) == 0) return -1;
    if (check_port(port) != 0) return -2;
    return 0;
}

static int add_server(const char *host, int port, int *count) {
    int status = check_address(host, port);
    if (status < 0) return status;
    ++*count;
    return 0;
}

static int configure(int *count) {
    for (int port = 65500; port <= 65535; port++)
        if (add_server("localhost", port, count)) return 1;
    return 0;
}

int main(void) {
    int count = 0;
    assert(configure(&count) == 0);
}
