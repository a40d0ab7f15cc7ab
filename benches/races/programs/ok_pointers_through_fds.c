// Requests go to a worker as pointers in a pipe, and come back through a socket.
#include <assert.h>
#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

struct request { char text[32]; int changed; };
static int requests[2], replies[2];

static void *capitalise(void *unused) {
    struct request *request;
    while (read(requests[0], &request, sizeof request) == sizeof request) {
        for (char *c = request->text; *c; c++)
            if (islower(*c)) *c = toupper(*c), request->changed++;
        send(replies[1], &request, sizeof request, 0);
    }
    return NULL;
}

int main(void) {
    pthread_t workers[2];
    if (pipe(requests) || socketpair(AF_UNIX, SOCK_DGRAM, 0, replies)) return 1;
    for (int i = 0; i < 2; i++) pthread_create(&workers[i], NULL, capitalise, NULL);
    for (int batch = 0; batch < 4; batch++) {
        struct request *request;
        for (int i = 0; i < 5; i++) {
            request = calloc(1, sizeof *request);
            snprintf(request->text, sizeof request->text, "item %d", i);
            if (write(requests[1], &request, sizeof request) < 0) return 1;
        }
        for (int i = 0; i < 5; i++) {
            recv(replies[0], &request, sizeof request, 0);
            assert(request->changed == 4 && request->text[0] == 'I');
            free(request);
        }
    }
    close(requests[1]);
    for (int i = 0; i < 2; i++) pthread_join(workers[i], NULL);
}
