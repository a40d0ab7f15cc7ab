// Each call stores into a buffer that is whole, that runs into a read-only page, that is null, or that can only be
// written. Its result must be the same when another thread makes the recorder move its buffers, and so must replay's bytes.
#include "../check.h"
#include <linux/capability.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/timerfd.h>
#include <sys/xattr.h>

#define WATCHED 640
#define VECTOR(...) ((struct iovec[]){__VA_ARGS__})

static char *edge, *blind, *good, *out;
static int file, folder, events, timer, inet, pipes[2], stream[2], packets[2], queue;
static int errors[1024], made, is_second_pass;
static socklen_t len;

static void prepare(void) {
  char waste[4096];
  for (int i = 0; i < 3; i++)
    while (read((int[]){pipes[0], stream[0], packets[0]}[i], waste, sizeof waste) > 0) {}
  for (int i = 0; i < 6; i++) CHECK(write((int[]){pipes[1], stream[1], packets[1]}[i % 3], "twelve bytes", 12) == 12);
  lseek(file, 0, SEEK_SET);
  lseek(folder, 0, SEEK_SET);
  memset(edge - WATCHED, 0xa5, WATCHED);
  memset(blind, 0xa5, WATCHED);
  len = 100;
}

static void compare(long result) {
  int error = result == -1 ? errno : 0;
  CHECK(made < 1024 && (!is_second_pass || errors[made] == error));
  errors[made++] = error;
  observe(edge - WATCHED, WATCHED);
  observe(blind, WATCHED);
  OBSERVE(len);
}

#define AT_EACH_PLACE(call) \
  for (int place = 0; place < 6; place++) { \
    prepare(); \
    out = (char *[]){edge - 400, edge - 20, edge - 6, edge - 2, NULL, blind}[place]; \
    compare(call); \
  }
#define RAW(name, ...) AT_EACH_PLACE(syscall(SYS_##name, __VA_ARGS__))

static long send_and_receive(void) {
  msgsnd(queue, &(struct { long type; char text[4]; }){1, "one"}, 4, IPC_NOWAIT);
  return msgrcv(queue, out, 4, 0, 0);
}

static long reap(long number) {
  pid_t child = vfork();
  if (child == 0) _exit(0);
  return number == SYS_wait4 ? syscall(number, child, good, 0, out) : syscall(number, P_PID, child, out, WEXITED, good);
}

static void make_calls(void) {
  RAW(read, file, out, 30);
  RAW(read, pipes[0], out, 30);
  RAW(readv, pipes[0], VECTOR({good, 16}, {out, 30}), 2);
  RAW(readv, stream[0], VECTOR({good, 16}, {out, 30}), 2);
  RAW(preadv, file, VECTOR({good, 4}, {out, 30}), 2, 1, 0);
  RAW(sendfile, stream[1], file, out, 0);
  RAW(recvfrom, packets[0], out, 30, 0, good, &len);
  RAW(recvfrom, packets[0], good, 30, 0, out, &len);
  RAW(recvfrom, packets[0], good, 30, 0, good + 40, out);
  RAW(recvmsg, stream[0], &(struct msghdr){.msg_iov = VECTOR({good, 16}, {out, 30}), .msg_iovlen = 2}, 0);
  RAW(recvmsg, packets[0], &(struct msghdr){good, 16, VECTOR({good + 20, 16}), 1, out, 1L << 32}, 0);
  RAW(recvmmsg, packets[0], (struct mmsghdr[]){{{0, 0, VECTOR({good, 8}), 1}}, {{0, 0, VECTOR({good + 8, 8}, {out, 8}), 2}}},
      2, 0, NULL);
  RAW(recvmmsg, packets[0], (struct mmsghdr[]){{{0, 0, VECTOR({good, 8}), 1}}, {{out, 30, VECTOR({good + 8, 8}), 1}}}, 2, 0,
      NULL);
  RAW(getsockname, packets[0], out, &len);
  RAW(getsockopt, stream[0], SOL_SOCKET, SO_PEERCRED, out, &len);
  RAW(getsockopt, stream[0], SOL_SOCKET, SO_TYPE, good, out);
  RAW(getsockopt, inet, IPPROTO_IPV6, IPV6_V6ONLY, out, (len = -1, &len));
  RAW(ioctl, inet, SIOCGIFCONF, &(struct ifconf){80, {out}});
  RAW(ioctl, pipes[0], FIONREAD, out);
  RAW(epoll_wait, events, out, 3, 1000);
  RAW(select, pipes[0] + 1, &(long){1L << pipes[0]}, NULL, NULL, out);
  RAW(statx, file, "", AT_EMPTY_PATH, STATX_ALL, out);
  RAW(fstat, file, out);
  RAW(fstatfs, file, out);
  RAW(getdents64, folder, out, 300);
  RAW(readlink, "/proc/self/exe", out, 100);
  RAW(getcwd, out, 300);
  RAW(flistxattr, file, out, 100);
  RAW(fcntl, file, F_GETOWN_EX, out);
  RAW(uname, out);
  RAW(sysinfo, out);
  RAW(getrandom, out, 300, 0);
  RAW(times, out);
  RAW(time, out);
  RAW(gettimeofday, good, out);
  RAW(clock_gettime, CLOCK_MONOTONIC, out);
  RAW(timerfd_settime, timer, 0, &(struct itimerspec){}, out);
  RAW(getrusage, RUSAGE_SELF, out);
  RAW(prlimit64, 0, RLIMIT_NOFILE, NULL, out);
  RAW(getcpu, good, out, NULL);
  RAW(sched_getaffinity, 0, -8, out);
  RAW(sched_getattr, 0, out, 56, 0);
  RAW(get_robust_list, 0, good, out);
  RAW(capget, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3}, out);
  RAW(prctl, PR_GET_NAME, out);
  RAW(rt_sigaction, SIGUSR1, NULL, out, 8);
  RAW(rt_sigprocmask, SIG_BLOCK, NULL, out, 8);
  RAW(sigaltstack, NULL, out);
  RAW(rt_sigtimedwait, (raise(SIGUSR1), &(long){1 << (SIGUSR1 - 1)}), out, NULL, 8);
  RAW(process_vm_readv, getpid(), VECTOR({good, 4}, {out, 8}), 2, VECTOR({"twelve bytes", 12}), 1, 0);
  RAW(mincore, edge - PAGE, 2 * PAGE, out);
  AT_EACH_PLACE(send_and_receive());
  RAW(msgctl, queue, IPC_STAT, out);
  AT_EACH_PLACE(reap(SYS_wait4));
  AT_EACH_PLACE(reap(SYS_waitid));
}

// A pipe does not count a page that it could not store whole, though part of it went to a good buffer.
static void read_more_than_counted(void) {
  static char sent[4000], received[5000];
  int ends[2];
  memset(sent, 'x', sizeof sent);
  memset(received, 0, sizeof received);
  CHECK(pipe(ends) == 0 && write(ends[1], sent, 4000) == 4000 && write(ends[1], sent, 4000) == 4000);
  CHECK(readv(ends[0], VECTOR({received, 5000}, {NULL, 4000}), 2) >= 4000 && received[4999] == 'x');
}

// So does a direct read, past the end of its file.
static void read_directly(void) {
  char *pages = private_pages(2);
  int direct = open("data", O_RDONLY | O_DIRECT);
  for (int i = 0; i < 2 && direct >= 0; i++) {
    CHECK(pread(direct, memset(pages, 0xa5, 2 * PAGE), 2 * PAGE, 0) == 36);
    observe(pages, 2 * PAGE);
  }
}

static void *idle(void *unused) {
  for (;;) pause();
}

int main(void) {
  edge = private_pages(2) + PAGE, good = edge - WATCHED, blind = map(PAGE, PROT_WRITE, MAP_PRIVATE, -1);
  CHECK(mprotect(edge, PAGE, PROT_READ) == 0);
  file = file_with("data", "0123456789abcdefghijklmnopqrstuvwxyz"), folder = open(".", O_RDONLY);
  fsetxattr(file, "user.attribute", "", 0, 0);
  CHECK(pipe2(pipes, O_NONBLOCK) == 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, stream) == 0);
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, packets) == 0);
  // Each gets a name, and the sender's credentials.
  for (int end = 0; end < 2; end++) CHECK(bind(packets[end], &(struct sockaddr){AF_UNIX}, sizeof(sa_family_t)) == 0);
  CHECK(setsockopt(packets[0], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) == 0);
  events = epoll_create1(0), timer = timerfd_create(CLOCK_MONOTONIC, 0), inet = socket(AF_INET6, SOCK_DGRAM, 0);
  for (int i = 0; i < 2; i++)
    CHECK(epoll_ctl(events, EPOLL_CTL_ADD, i ? pipes[0] : stream[0], &(struct epoll_event){EPOLLIN}) == 0);
  queue = msgget(IPC_PRIVATE, 0600);
  mask(SIG_BLOCK, SIGUSR1);

  for (is_second_pass = 0; is_second_pass < 2; is_second_pass++, made = 0) {
    if (is_second_pass) start(idle, NULL);
    make_calls();
    read_more_than_counted();
    read_directly();
  }
  msgctl(queue, IPC_RMID, NULL);
}
