// A buffer that was never filled is sent to the kernel.
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

int main(void) {
    int sink = open("/dev/null", O_WRONLY);
    char *reply = malloc(64);
    write(sink, reply, 64);
    free(reply);
    return 0;
}
