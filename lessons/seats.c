// One clerk sells a seat while another refunds one. The count is right on almost every run.
#include <pthread.h>
#include <stdio.h>

int seats = 40;
pthread_mutex_t till = PTHREAD_MUTEX_INITIALIZER;

void print_slip(const char *kind) {
    char slip[32];
    snprintf(slip, sizeof slip, "one %s", kind);
}

void *sell(void *unused) {
    pthread_mutex_lock(&till);
    print_slip("ticket");
    seats -= 1;
    print_slip("receipt");
    pthread_mutex_unlock(&till);
    return NULL;
}

void *refund(void *unused) {
    print_slip("voucher");
    seats += 1;
    return NULL;
}

int main(void) {
    pthread_t seller, refunder;
    pthread_create(&seller, NULL, sell, NULL);
    pthread_create(&refunder, NULL, refund, NULL);
    pthread_join(seller, NULL);
    pthread_join(refunder, NULL);
    printf("%d seats are left\n", seats);
    return 0;
}
