// One of each instruction that the translator rewrites, and then ordinary library code.
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void corner_cases(void);

__asm__(
    ".intel_syntax noprefix\n"
    ".data\n"
    ".balign 64\n"
    "words: .quad 1, 2, 3, 4, 5, 6, 7, 8\n"
    "pointers: .quad leaf, after_table\n"
    ".text\n"
    ".globl corner_cases, corner_cases_end\n"
    "corner_cases:\n"
    "  push rbx\n"
    // r11 is the counter, so each way of using it is special.
    "  mov r11, 7\n"
    "  add r11d, r11d\n"
    "  lea rax, [r11 + r11 * 2]\n"
    "  push r11\n"
    "  xchg r11, rax\n"
    "  pop r11\n"
    "  lea r11, [rip + words]\n"
    "  add qword ptr [r11 + 8], r11\n"
    "  mov r11, [rip + words]\n"
    "  xor [rip + words + 8], r11b\n"
    "  lea r11, [rip + leaf]\n"
    "  call r11\n"
    "  lea r11, [rip + pointers]\n"
    "  call [r11]\n"
    "  cmp r11, 0\n"
    "  jne 1f\n"
    "  ud2\n"
    // Rip-relative operands, with the likely scratch registers in use.
    "1:mov ah, [rip + words]\n"
    "  mov ecx, [rip + words + 16]\n"
    "  lea edx, [rip + words]\n"
    "  mul qword ptr [rip + words + 24]\n"
    "  mov qword ptr [rip + words + 32], -5\n"
    "  xor ebx, ebx\n"
    "  lock cmpxchg16b [rip + words + 48]\n"
    "  lock cmpxchg16b [rip + words + 48]\n"
    "  push qword ptr [rip + words]\n"
    "  pop qword ptr [rip + words + 40]\n"
    "  movdqa xmm3, [rip + words]\n"
    "  pshufd xmm4, [rip + words + 16], 27\n"
    "  prefetcht0 [rip + words]\n"
    "  nop dword ptr [rip + words]\n"
    // Flags must live through every kind of branch.
    "  mov al, 127\n"
    "  add al, 1\n"
    "  stc\n"
    "  call leaf\n"
    "  call [rip + pointers]\n"
    "  jmp [rip + pointers + 8]\n"
    "after_table:\n"
    "  seto dl\n"
    "  adc rdx, rdx\n"
    "  push rax\n"
    "  call pops_its_argument\n"
    "  call 2f\n"
    "2:pop rax\n"
    "  lea rcx, [rip + 3f]\n"
    "  push rcx\n"
    "  call [rsp]\n"
    "3:add rsp, 16\n"
    "  lea rcx, [rip + 4f]\n"
    "  jmp rcx\n"
    "4:mov ecx, 3\n"
    "5:inc rbx\n"
    "  loop 5b\n"
    "  jrcxz 6f\n"
    "  ud2\n"
    "6:bts rcx, 32\n"
    "  jecxz 7f\n"
    "  ud2\n"
    // A repeat is one tick, in either direction and with any count.
    "7:lea rdi, [rip + words]\n"
    "  mov ecx, 5\n"
    "  rep stosb\n"
    "  rep stosq\n"
    "  lea rsi, [rip + words + 20]\n"
    "  lea rdi, [rip + words + 40]\n"
    "  mov ecx, 4\n"
    "  std\n"
    "  rep movsd\n"
    "  cld\n"
    "  mov ecx, 9\n"
    "  repe cmpsb\n"
    "  mov rax, fs:0x10\n"
    "  mov [rsp - 128], rax\n"
    "  pause\n"
    "  mov eax, 39\n"
    "  syscall\n"
    "  add r11, rcx\n"
    "  rdtsc\n"
    "  xor rax, [rsp - 128]\n"
    // More straight code than one block holds.
    "  .rept 40\n"
    "  rcl rbx, 1\n"
    "  .endr\n"
    "  pop rbx\n"
    "leaf:\n"
    "  rep ret\n"
    "pops_its_argument:\n"
    "  ret 8\n"
    "corner_cases_end:\n"
    ".att_syntax\n");

static jmp_buf back;

static int compare(const void *a, const void *b) { return strcmp(a, b); }

int main(void) {
  corner_cases();
  static char lines[12][40];
  for (int i = 0; i < 12; i++) snprintf(lines[i], sizeof lines[i], "%.12Lg %g", sinl(i), exp(i / 3.0));
  qsort(lines, 12, sizeof lines[0], compare);
  char *copy = malloc(5000);
  memset(copy, ' ', 5000);
  memcpy(copy + 4000, lines, sizeof lines);
  if (!setjmp(back)) longjmp(back, 1);
  return strtod(copy, NULL) >= 0;
}
