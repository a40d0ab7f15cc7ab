// With MSG_TRUNC, TCP counts bytes that it never stores. A datagram is stored all the same.
#include "../check.h"
#include <arpa/inet.h>

static char buffer[2 * PAGE];

static void *wait_for_ever(void *unused) { return (void *)(long)pause(); }

int main(void) {
  start(wait_for_ever, NULL);
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t len = sizeof address;
  int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0), pair[2];
  SKIP_UNLESS(bind(listener, (void *)&address, len) == 0, "there is no loopback interface");
  CHECK(listen(listener, 1) == 0 && getsockname(listener, (void *)&address, &len) == 0);
  CHECK(connect(client, (void *)&address, len) == 0);
  int server = accept(listener, NULL, NULL);
  struct msghdr message = {.msg_iov = &(struct iovec){buffer, sizeof buffer}, .msg_iovlen = 1};
  memset(buffer, 'K', sizeof buffer);
  CHECK(write(client, "drop", 4) == 4 && recv(server, buffer, sizeof buffer, MSG_TRUNC) == 4 && buffer[0] == 'K');
  CHECK(write(client, "drop", 4) == 4 && recvmsg(server, &message, MSG_TRUNC) == 4 && buffer[0] == 'K');
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0 && write(pair[0], "keep", 4) == 4);
  CHECK(recv(pair[1], buffer, sizeof buffer, MSG_TRUNC) == 4 && memcmp(buffer, "keepK", 5) == 0);
  OBSERVE(buffer);
}
