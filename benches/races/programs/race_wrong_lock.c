// Each direction has a lock of its own, and both update the connection's one total.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct connection { pthread_mutex_t send_lock, receive_lock; long sent, received, traffic; };

static void *sender(void *argument) {
    struct connection *connection = argument;
    for (int i = 0; i < 10; i++, usleep(200)) {
        pthread_mutex_lock(&connection->send_lock);
        connection->sent += 512;
        connection->traffic += 512; // BUG
        pthread_mutex_unlock(&connection->send_lock);
    }
    return NULL;
}

static void *receiver(void *argument) {
    struct connection *connection = argument;
    for (int i = 0; i < 10; i++, usleep(200)) {
        pthread_mutex_lock(&connection->receive_lock);
        connection->received += 64;
        connection->traffic += 64; // BUG
        pthread_mutex_unlock(&connection->receive_lock);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[2];
    struct connection *connection = calloc(1, sizeof *connection);
    pthread_mutex_init(&connection->send_lock, NULL);
    pthread_mutex_init(&connection->receive_lock, NULL);
    pthread_create(&threads[0], NULL, sender, connection);
    pthread_create(&threads[1], NULL, receiver, connection);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    printf("%ld + %ld = %ld\n", connection->sent, connection->received, connection->traffic);
    free(connection);
}
