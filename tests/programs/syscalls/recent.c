// Calls and commands of Linux 6.7 to 7.3. An older kernel fails them, and then stores nothing.
#include "../check.h"
#include <linux/ethtool.h>
#include <linux/futex.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

enum { LISTNS = 470, GET_DELEGATION = 1039, GET_OWNER_UIDS = 17, FUTEX_HASH = 78, GET_SLOTS = 2, ROBUST_UNLOCK = 512 };

static uint64_t out[32];

static void ask(int fd, unsigned long request, uint64_t first_word) {
  memset(out, 0xa5, sizeof out);
  out[0] = first_word;
  ioctl(fd, request, out);
  OBSERVE(out);
}

static void ask_about_mappings(void) {
  POISONED(char[200], name);
  uint64_t query[13] = {sizeof query, [2] = (uint64_t)ask, [10] = sizeof name, (uint64_t)name};
  if (ioctl(open("/proc/self/maps", O_RDONLY), _IOWR('f', 17, query), query) == 0)
    CHECK(query[3] <= (uint64_t)ask && (uint64_t)ask < query[4] && strstr(name, "/recent"));

  uint64_t page = (uint64_t)memset(private_pages(1), 1, 1), present = 8, region[3] = {};
  uint64_t scan[12] = {sizeof scan, 0, page, page + PAGE, 0, (uint64_t)region, 1, [9] = present, [11] = present};
  if (ioctl(open("/proc/self/pagemap", O_RDONLY), _IOWR('f', 16, scan), scan) == 1)
    CHECK(region[0] == page && scan[4] == page + PAGE);
}

static void ask_about_the_network(void) {
  POISONED(struct ethtool_ts_info, stamps);
  stamps.cmd = ETHTOOL_GET_TS_INFO;
  int fd = socket(AF_INET6, SOCK_DGRAM, 0);
  ioctl(fd, SIOCETHTOOL, &(struct ifreq){.ifr_name = "lo", .ifr_data = (char *)&stamps});
  OBSERVE(stamps);
  // A request to create a flow label of the kernel's choice, for this socket alone.
  struct { struct in6_addr to; uint32_t label; uint8_t action, share; uint16_t flags; uint64_t rest; } flow = {
    in6addr_loopback, .share = 1, .flags = 1};
  if (setsockopt(fd, IPPROTO_IPV6, 32, &flow, sizeof flow) == 0) CHECK(flow.label != 0);
}

int main(void) {
  int file = file_with("data", "text"), space = open("/proc/self/ns/mnt", O_RDONLY);
  int pidfd = syscall(SYS_pidfd_open, getpid(), 0);
  // The first size of a pidfd's facts, and one that is yet to come.
  ask(pidfd, _IOWR(0xff, 11, char[64]), 1);
  ask(pidfd, _IOWR(0xff, 11, char[256]), 1);
  ask(space, _IOR(0xb7, 5, uint64_t), 0);
  ask(space, _IOR(0xb7, 10, char[16]), 0);
  ask(open("/proc/self/ns/user", O_RDONLY), _IO(0xb7, 4), -1);
  ask(file, _IOR(0x15, 0, char[17]), 0);
  ask(file, _IOR(0x15, 1, char[129]), 0);
  ask(file, _IOR(0x94, 49, char[256]), 0);
  ask(epoll_create1(0), _IOR(0x8a, 2, uint64_t), -1);
  ask_about_mappings();
  ask_about_the_network();

  if (syscall(LISTNS, (uint64_t[4]){32}, memset(out, 0, sizeof out), 32, 0) > 0) CHECK(out[0] != 0);
  OBSERVE(out);
  uint16_t delegation[4] = {0, 0, 99};
  if (fcntl(file, GET_DELEGATION, delegation) == 0) CHECK(delegation[2] == F_UNLCK);
  fcntl(file, GET_OWNER_UIDS, memset(out, 0xa5, sizeof out));
  OBSERVE(out);
  CHECK(prctl(FUTEX_HASH, GET_SLOTS, 0, 0, 0) >= 0 || errno == EINVAL);

  uint32_t lock = gettid() | FUTEX_WAITERS;
  void *pending = &lock;
  if (syscall(SYS_futex, &lock, FUTEX_WAKE | ROBUST_UNLOCK, 1, NULL, &pending, 0) == 0) CHECK(lock == 0 && !pending);
}
