// The program in format-2.rcr, which is the end of its run: from the line that is marked, with a thread and a child
// that wait there. The trace is never made again: it shows that today's code opens what was written then.
// The program unmaps the vDSO first, since that is the kernel's code.
//
//   gcc -g -O0 -static -nostdlib -fno-stack-protector format-2.c -o format-2
//   env -i raconteur record -o whole --snapshot-every 0.01 -- ./format-2
//   raconteur exec whole -c 'run_until format-2.c:60' -c 'mark cut'
//   raconteur trim whole --from TICK -o end && raconteur pack end -o format-2.rcr

enum { READ = 0, WRITE = 1, MUNMAP = 11, PIPE = 22, NANOSLEEP = 35, FORK = 57, EXIT = 60, WAIT4 = 61, GETPGID = 121 };
enum { AT_SYSINFO_EHDR = 33 };

static long sys(long number, long a, long b, long c) {
    register long r10 __asm__("r10") = 0;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10) : "rcx", "r11", "memory");
    return number;
}

#define SAY(text) sys(WRITE, 1, (long)text, sizeof text - 1)

__asm__(".globl _start\n_start: mov %rsp, %rdi\n call begin\n"
        "spawn: mov %rdi, %rsi\n mov $0x10f00, %edi\n mov $56, %eax\n syscall\n"
        " test %eax, %eax\n jnz 1f\n call worker\n1: ret\n");
void spawn(char *stack);

int to_child[2], to_thread[2], back[2];
char stack[4096] __attribute__((aligned(16)));
long rounds;
int *answer;

static void await(int *ends) {
    char byte;
    sys(READ, ends[0], (long)&byte, 1);
}

static void wake(int *ends) { sys(WRITE, ends[1], (long)"x", 1); }

void worker(void) {
    await(to_thread);
    SAY("from a thread\n");
    wake(back);
    sys(EXIT, 0, 0, 0);
}

static void unmap_vdso(long *word) {
    for (word += *word + 2; *word; word++) {}
    for (word++; *word; word += 2) {
        if (*word != AT_SYSINFO_EHDR) continue;
        // The section headers come last.
        sys(MUNMAP, word[1], *(long *)(word[1] + 40) + 64 * *(short *)(word[1] + 60), 0);
    }
}

static void count(long until) {
    while (rounds < until) rounds += sys(GETPGID, 0, 0, 0) != 0;
}

static void finish(void) {
    count(100);
    count(1000); // the cut
    wake(to_child);
    sys(WAIT4, -1, 0, 0);
    wake(to_thread);
    await(back);
    answer = 0;
    *answer = 42;
}

void begin(long *arguments) {
    unmap_vdso(arguments);
    sys(PIPE, (long)to_child, 0, 0), sys(PIPE, (long)to_thread, 0, 0), sys(PIPE, (long)back, 0, 0);
    SAY("before the cut\n");
    if (sys(FORK, 0, 0, 0) == 0) {
        await(to_child);
        SAY("from a child\n");
        sys(EXIT, 0, 0, 0);
    }
    spawn(stack + sizeof stack);
    sys(NANOSLEEP, (long)(long[]){0, 50000000}, 0, 0);
    finish();
}
