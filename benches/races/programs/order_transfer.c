// A transfer locks the payer and then the payee, so opposite transfers can deadlock.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

struct account { pthread_mutex_t lock; long balance; };
static struct account shop = {PTHREAD_MUTEX_INITIALIZER, 0}, buyer = {PTHREAD_MUTEX_INITIALIZER, 100};

static void transfer(struct account *from, struct account *to, long amount) {
    pthread_mutex_lock(&from->lock); // BUG
    pthread_mutex_lock(&to->lock);   // BUG
    from->balance -= amount;
    to->balance += amount;
    pthread_mutex_unlock(&to->lock);
    pthread_mutex_unlock(&from->lock);
}

static void *refund(void *unused) {
    usleep(20000);
    transfer(&shop, &buyer, 10);
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, refund, NULL);
    transfer(&buyer, &shop, 30);
    pthread_join(thread, NULL);
    printf("%ld %ld\n", shop.balance, buyer.balance);
}
