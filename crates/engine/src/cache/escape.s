# See `escape.rs`. It runs at offset ESCAPE of the area, and touches nothing outside that.

.pushsection .rodata.raconteur_escape, "a"
.globl raconteur_escape
raconteur_escape:
.Lescape:
    mov rax, [rip + .Lescape - {ESCAPE} + {TRAP_RAX}]
    mov rcx, [rip + .Lescape - {ESCAPE} + {TRAP_RCX}]
    mov r11, [rip + .Lescape - {ESCAPE} + {TRAP_R11}]

    # The registers go on a stack of our own, by their numbers, with the flags above them.
    mov [rip + .Lescape - {ESCAPE} + {TRAP_RAX}], rsp
    lea rsp, [rip + .Lescape - {ESCAPE} + {OWN_STACK}]
    pushfq
.irp register, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp
    push \register
.endr
    push qword ptr [rip + .Lescape - {ESCAPE} + {TRAP_RAX}]
.irp register, rbx, rdx, rcx, rax
    push \register
.endr

    # rdx becomes the pc, edi the registers to replace, and r8 where their values are.
    lea rbx, [rip + .Lescape - {ESCAPE}]
    imul esi, dword ptr [rbx + {EXIT}], {ENTRY_LEN}
    lea rsi, [rbx + rsi + {EXIT_STATES}]
    mov rdx, [rsi]
    cmp byte ptr [rsi + {IS_INDIRECT}], 0
    cmovne rdx, [rbx + {TARGET}]
    movzx edi, word ptr [rsi + {BORROWED}]
    mov r8, rbx
    cmp byte ptr [rsi + {IS_IN_FRAME}], 0
    je .Lescape_replace
    lea r8, [rbx + {FRAME}]
    mov edi, 0xffff
    mov rdx, [r8 + {PC}]
    mov rax, [r8 + {FLAGS}]
    mov [rsp + 16 * 8], rax

.Lescape_replace:
    mov [rbx + {TARGET}], rdx
    xor ecx, ecx
.Lescape_each:
    bt edi, ecx
    jnc .Lescape_next
    mov rax, [r8 + rcx * 8]
    mov [rsp + rcx * 8], rax
.Lescape_next:
    inc ecx
    cmp ecx, 16
    jb .Lescape_each

.irp register, rax, rcx, rdx, rbx
    pop \register
.endr
    pop qword ptr [rip + .Lescape - {ESCAPE} + {TRAP_RAX}]
.irp register, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    pop \register
.endr
    popfq
    mov rsp, [rip + .Lescape - {ESCAPE} + {TRAP_RAX}]
    jmp qword ptr [rip + .Lescape - {ESCAPE} + {TARGET}]
.org .Lescape + {LEN}
.popsection
