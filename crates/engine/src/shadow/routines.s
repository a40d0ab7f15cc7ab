# The slow paths of shadow memory. `state.rs` has the layouts, and `routines.rs` gives them their names here.
#
# A routine is called on a stack of its own, with the tick counter in r11 and its arguments in the words ADDRESS,
# FIRST and SECOND. It keeps every register but the flags. Its site's details lie past its return address:
#
#   +12 the pc    +20 the probe site    +24 a size or an operand    +26 flags    +27 the correction to the counter
#
# Inside, rbx is the area and rbp the return address.

.macro shadow_enter
    push rbx
    push rbp
    push rax
    push rcx
    push rdx
    push rsi
    push rdi
    push r8
    mov rbx, [rip + .Lshadow_area]
    mov rbp, [rsp + 64]
.endm

.macro shadow_leave
    pop r8
    pop rdi
    pop rsi
    pop rdx
    pop rcx
    pop rax
    pop rbp
    pop rbx
    ret
.endm

.macro shadow_leave_if_in_allocator
    cmp qword ptr [rbx + {IN_ALLOCATOR}], -1
    jne .Lshadow_done
.endm

.macro shadow_tick into
    movsx \into, byte ptr [rbp + 27]
    add \into, r11
    add \into, [rbx + {COUNTER_ZERO}]
.endm

# Points rdi to the object that the tag in rax names, if it names one.
.macro shadow_object
    mov edi, eax
    shl rdi, {OBJECT_SHIFT}
    add rdi, [rbx + {OBJECTS}]
.endm

.macro shadow_of address
    add \address, {SKEW}
    xor \address, [rbx + {KEY}]
.endm

# From an address to its mark: 0 if no chunk was ever there, 1 in a live one, and 0x80 where nothing may be touched.
.macro shadow_mark address
    shl \address, 64 - {MARK_BITS}
    shr \address, 64 - {MARK_BITS}
    add \address, [rbx + {MARKS}]
.endm

# Forbids those of the 8 bytes, whose marks are at `place`, that are in no live chunk.
.macro shadow_guard place
    mov rax, [\place]
    not rax
    shl rax, 7
    and rax, [rbx + {UNSET}]
    or [\place], rax
.endm

# Writes the access from rsi to r8 at `place`, after its tick and its pc. It uses up rcx.
.macro shadow_note_access place
    shadow_tick rcx
    mov [\place], rcx
    mov rcx, [rbp + 12]
    mov [\place + 8], rcx
    mov [\place + 16], rsi
    mov [\place + 24], r8
.endm

.pushsection .rodata.raconteur_shadow_routines, "a"
.globl raconteur_shadow_routines
raconteur_shadow_routines:
.Lshadow_area:
    .quad 0
.irp routine, access, access_range, take, use_unset, enter_allocator, leave_allocator, compare, mark_unset, syscall
    .short .Lshadow_\routine - .Lshadow_area
.endr

# Logs the reason in edx with rsi, r8, rax, and the object at rdi. It uses up rcx and rdx.
.Lshadow_log:
    mov rcx, [rbx + {LOG_NEXT}]
    mov [rcx], r11d
    mov [rcx + 8], edx
    mov edx, [rbp + 20]
    mov [rcx + 4], edx
    mov edx, [rbp + 24]
    mov [rcx + 12], edx
    mov [rcx + 16], rsi
    mov [rcx + 24], r8
    mov [rcx + 32], rax
    mov rdx, [rdi]
    mov [rcx + 40], rdx
    mov rdx, [rdi + 8]
    mov [rcx + 48], rdx
    mov rdx, [rdi + 24]
    mov [rcx + 56], rdx
    add rcx, 64
    mov [rbx + {LOG_NEXT}], rcx
    lea rcx, [rbx + {NO_CALL}]
    mov [rbx + {OPEN_CALL}], rcx
    dec qword ptr [rbx + {LOG_BUDGET}]
    jz .Lshadow_end
    ret

# The same, unless the site has been logged often and the end is far.
.Lshadow_log_use:
    movzx ecx, word ptr [rbp + 20]
    add rcx, [rbx + {OBJECTS}]
    cmp byte ptr [rcx - {USE_COUNTS}], {USES_LOGGED}
    adc byte ptr [rcx - {USE_COUNTS}], 0
    cmp byte ptr [rcx - {USE_COUNTS}], {USES_LOGGED}
    jb .Lshadow_log
    shadow_tick rcx
    cmp rcx, [rbx + {NEAR_END}]
    jae .Lshadow_log
    ret

# Makes rdx the tag that the variable at rdi, whose place is eax, would get now. It uses up rcx.
.Lshadow_seal:
    imul edx, eax, {SEAL_FACTOR}
    mov rcx, [rdi + 24]
    test rcx, rcx
    js 2f
    shadow_of rcx
    add edx, [rcx]
2:  and edx, 0x7f7f7f7f
    shl rdx, 32
    mov ecx, eax
    or rdx, rcx
    ret

# SECOND bytes at ADDRESS, through a pointer whose shadow is FIRST. A copy that goes downward is not tested.
.Lshadow_access_range:
    shadow_enter
    mov r8, [rbx + {SECOND}]
    mov qword ptr [rbx + {SECOND}], 0
    test r8, r8
    jg 2f
.Lshadow_done:
    shadow_leave

# An access at ADDRESS. FIRST and SECOND are the shadows of its base and its index.
.Lshadow_access:
    shadow_enter
    movzx r8d, word ptr [rbp + 24]
2:  shadow_leave_if_in_allocator
    mov rsi, [rbx + {ADDRESS}]
    add r8, rsi
    mov rax, [rbx + {FIRST}]
    mov cl, al
    or cl, [rbx + {SECOND}]
    jns 3f
    mov rdi, rbx
    mov edx, {FOR_UNSET_ADDRESS}
    call .Lshadow_log_use
3:  xor rax, [rbx + {SECOND}]
    shadow_object
    test eax, eax
    jz 4f
    cmp rax, [rdi + 16]
    jne 4f
    cmp eax, {FIRST_VARIABLE}
    jae .Lshadow_variable
    mov edx, {FOR_ACCESS}
    mov rcx, [rdi + 8]
    cmp r8, rcx
    ja 6f
    cmp rsi, [rdi]
    jb 7f
    shadow_leave
    # It goes past the end. Looks for a 0 before that, back to the access or over the chunk's last bytes.
6:  mov rdx, rsi
    cmp rsi, rcx
    jb 8f
    lea rdx, [rcx - {LONGEST_READ_AHEAD}]
8:  cmp rdx, [rdi]
    cmovb rdx, [rdi]
    test byte ptr [rbp + 26], {WRITES} | {BY_USER}
    jnz 5f
9:  cmp rcx, rdx
    jbe 5f
    dec rcx
    cmp byte ptr [rcx], 0
    jne 9b
    mov edx, {FOR_ACCESS_AFTER_NUL}
    jmp 7f
4:  mov rcx, rsi
    lea rdx, [r8 - 1]
    shadow_mark rcx
    shadow_mark rdx
    # Whatever is forbidden is so for 8 bytes at least.
    mov al, [rdx]
2:  or al, [rcx]
    add rcx, 8
    cmp rcx, rdx
    jb 2b
    test al, al
    jns .Lshadow_done
    xor eax, eax
5:  mov edx, {FOR_ACCESS}
7:  call .Lshadow_log
    shadow_leave

# Adds the access from rsi to r8 to its span. Below, r9 is the place that uses the address, r10 the tick of the
# call or 0, and r12 the record's current span.
.Lshadow_variable:
    call .Lshadow_seal
    cmp rdx, rax
    je 2f
    mov edx, {FOR_AFTER_RETURN}
    call .Lshadow_log
2:  push r9
    push r10
    push r12
    mov r9, [rbp + 12]
    xor r10d, r10d
    test byte ptr [rbp + 26], {BY_USER}
    jnz 3f
    mov rcx, [rbx + {CALL_SLOT}]
    test rcx, rcx
    jz .Lshadow_spanned
    mov rcx, [rcx]
    cmp rcx, [rbx + {CALL_SERIAL}]
    jne .Lshadow_spanned
    mov r9, [rbx + {CALL_PC}]
    mov r10, [rbx + {CALL_TICK}]
3:  movzx ecx, byte ptr [rbp + 26]
    shl rcx, 56
    or r9, rcx
    imul rcx, [rdi], {SEAL_FACTOR}
    add rcx, r9
    movabs rdx, 0x9e3779b97f4a7c15
    imul rcx, rdx
    shr rcx, 64 - {RECORD_HASH_BITS}
4:  mov rdx, [rbx + {OBJECTS}]
    mov r12d, [rdx + 4 * rcx - {RECORD_INDEX}]
    test r12d, r12d
    jz .Lshadow_new_record
    lea r12, [rdx + r12 + 16 - {RECORDS}]
    mov rdx, [rdi]
    inc ecx
    and ecx, (1 << {RECORD_HASH_BITS}) - 1
    cmp rdx, [r12 - 16]
    jne 4b
    cmp r9, [r12 - 8]
    jne 4b
    mov rdx, [rdi + 8]
    cmp rdx, [r12]
    jne 5f
    cmp r10, [r12 + 16]
    je .Lshadow_extend
    # The span is over. It is kept if it is the widest, the lowest or the highest.
5:  mov rdx, [r12 + 96]
    sub rdx, [r12 + 88]
    add rdx, [r12 + {SPAN} + 88]
    cmp rdx, [r12 + {SPAN} + 96]
    jle 6f
    lea rdx, [r12 + {SPAN}]
    call .Lshadow_keep
6:  mov rdx, [r12 + 88]
    cmp rdx, [r12 + 2 * {SPAN} + 88]
    jge 7f
    lea rdx, [r12 + 2 * {SPAN}]
    call .Lshadow_keep
7:  mov rdx, [r12 + 96]
    cmp rdx, [r12 + 3 * {SPAN} + 96]
    jle .Lshadow_begin
    lea rdx, [r12 + 3 * {SPAN}]
    call .Lshadow_keep
.Lshadow_begin:
    mov rdx, [rdi + 8]
    mov [r12], rdx
    mov rdx, [rdi + 24]
    mov [r12 + 8], rdx
    mov [r12 + 16], r10
    shadow_note_access r12+24
    btr rdx, 63
    neg rdx
    add rdx, rsi
    mov [r12 + 88], rdx
    mov [r12 + 96], rdx
.Lshadow_extend:
    shadow_note_access r12+56
    mov rdx, [rdi + 24]
    btr rdx, 63
    sub rsi, rdx
    sub r8, rdx
    cmp rsi, [r12 + 88]
    cmovg rsi, [r12 + 88]
    mov [r12 + 88], rsi
    cmp r8, [r12 + 96]
    cmovl r8, [r12 + 96]
    mov [r12 + 96], r8
.Lshadow_spanned:
    pop r12
    pop r10
    pop r9
    shadow_leave
.Lshadow_new_record:
    mov r12d, [rbx + {LAST_RECORD}]
    cmp r12d, {RECORDS_LEN}
    jae .Lshadow_spanned
    add r12d, {RECORD}
    mov [rbx + {LAST_RECORD}], r12d
    mov [rdx + 4 * rcx - {RECORD_INDEX}], r12d
    lea r12, [rdx + r12 + 16 - {RECORDS}]
    mov rdx, [rdi]
    mov [r12 - 16], rdx
    mov [r12 - 8], r9
    movabs rdx, 0x7fffffffffffffff
    mov [r12 + 2 * {SPAN} + 88], rdx
    neg rdx
    mov [r12 + 3 * {SPAN} + 96], rdx
    mov edx, {FOR_FIRST_USE}
    call .Lshadow_log
    jmp .Lshadow_begin
.Lshadow_keep:
    mov ecx, {SPAN}
2:  mov rax, [r12 + rcx - 8]
    mov [rdx + rcx - 8], rax
    sub ecx, 8
    jnz 2b
    ret

# Gives in RESULT the tag of a variable whose object's last word is ADDRESS. One instruction in one frame keeps
# its tag. A new one takes the next of 262,144 places in turn, but passes over up to 63 whose frames are open.
.Lshadow_take:
    shadow_enter
    mov r8, [rbp + 12]
    bts r8, 63
    imul esi, [rbx + {ADDRESS}], {SEAL_FACTOR}
    add esi, r8d
    imul esi, esi, {SEAL_FACTOR}
    shr esi, 32 - {TAKE_HASH_BITS}
    mov rax, [rbx + {OBJECTS}]
    lea rsi, [rax + 8 * rsi - {TAKES}]
    mov rax, [rsi]
    shadow_object
    cmp r8, [rdi]
    jne 4f
    mov rcx, [rbx + {ADDRESS}]
    cmp rcx, [rdi + 24]
    jne 4f
    call .Lshadow_seal
    cmp rdx, [rdi + 16]
    jne 4f
    test byte ptr [rbp + 26], {IN_PLACE}
    jnz 3f
2:  shadow_tick rcx
    mov [rdi + 8], rcx
3:  mov [rbx + {RESULT}], rdx
    shadow_leave
4:  push rsi
    mov esi, 64
5:  mov eax, [rbx + {LAST_VARIABLE}]
    or eax, 0x8080
    inc eax
    and eax, 0x0f7f7f
    or eax, {FIRST_VARIABLE}
    mov [rbx + {LAST_VARIABLE}], eax
    shadow_object
    dec esi
    jz 6f
    cmp qword ptr [rdi], 0
    je 6f
    call .Lshadow_seal
    cmp rdx, [rdi + 16]
    je 5b
6:  pop rsi
    mov [rdi], r8
    mov rcx, [rbx + {ADDRESS}]
    mov [rdi + 24], rcx
    call .Lshadow_seal
    mov [rdi + 16], rdx
    mov [rsi], rdx
    jmp 2b

# The site's operand is unset. If that is memory, it is at ADDRESS.
.Lshadow_use_unset:
    shadow_enter
    shadow_leave_if_in_allocator
    mov rsi, [rbx + {ADDRESS}]
    mov rdi, rbx
    mov edx, {FOR_UNSET}
    call .Lshadow_log_use
    shadow_leave

# It gives back the pointer SECOND, whose shadow is FIRST, and stores its result at ADDRESS if that is not 0.
# While it runs, object 0 spans everything, so that its accesses take the fast path.
.Lshadow_enter_allocator:
    shadow_enter
    shadow_leave_if_in_allocator
    mov rax, [rbx + {STACK_POINTER}]
    mov [rbx + {IN_ALLOCATOR}], rax
    mov rax, [rbx + {ADDRESS}]
    mov [rbx + {RESULT_AT}], rax
    mov rax, [rbx + {OBJECTS}]
    mov qword ptr [rax + 8], -1
    mov rax, [rbx + {FIRST}]
    mov rsi, [rbx + {SECOND}]
    mov edx, {FOR_RELEASED}
    call .Lshadow_log_if_freed
    shadow_leave

# Logs the reason in edx if the tag in rax is a freed chunk's.
.Lshadow_log_if_freed:
    shadow_object
    test eax, eax
    jz 2f
    cmp rax, [rdi + 16]
    jne 2f
    cmp qword ptr [rdi + 8], 0
    je .Lshadow_log
2:  ret

# Two equal values have the different shadows FIRST and SECOND.
.Lshadow_compare:
    shadow_enter
    shadow_leave_if_in_allocator
    mov rax, [rbx + {FIRST}]
    mov edx, {FOR_COMPARED}
    call .Lshadow_log_if_freed
    mov rax, [rbx + {SECOND}]
    mov edx, {FOR_COMPARED}
    call .Lshadow_log_if_freed
    shadow_leave

# The outermost allocator is about to return, so the feed is applied up to now. rsi is the entry.
.Lshadow_leave_allocator:
    shadow_enter
    mov qword ptr [rbx + {IN_ALLOCATOR}], -1
    mov rax, [rbx + {OBJECTS}]
    mov qword ptr [rax + 8], 0
    shadow_tick r8
2:  mov rsi, [rbx + {FEED_NEXT}]
    cmp [rsi], r8
    ja .Lshadow_done
    add qword ptr [rbx + {FEED_NEXT}], {FEED_ENTRY}
    mov rax, [rsi + 8]
    shadow_object
    mov [rdi + 16], rax
    mov rax, [rsi + 16]
    mov [rdi], rax
    mov rdx, [rsi + 24]
    mov [rdi + 8], rdx
    mov rdi, rax
    shadow_mark rdi
    mov rcx, [rsi + 32]
    mov al, 0x80
    test rdx, rdx
    jnz 3f
    rep stosb
    jmp 2b
3:  shadow_mark rdx
    shadow_guard rdi-8
    shadow_guard rdx
    shadow_guard rdx+8
    mov al, 1
    rep stosb
    # If its own return was missed, the program may have written to the chunk since.
    cmp [rsi], r8
    jne 2b
    mov rdi, [rsi + 40]
    shadow_of rdi
    mov rcx, [rsi + 48]
    mov al, 0x80
    rep stosb
    mov rax, [rsi + 8]
    mov rdi, [rbx + {RESULT_AT}]
    test rdi, rdi
    jnz 4f
    mov [rbx + {REGISTERS}], rax
    jmp 2b
4:  shadow_of rdi
    mov [rdi], rax
    jmp 2b

# The frame grows by the SECOND bytes below the stack pointer.
.Lshadow_mark_unset:
    shadow_enter
    mov rcx, [rbx + {SECOND}]
    test rcx, rcx
    jle .Lshadow_done
    mov rdi, [rbx + {STACK_POINTER}]
    mov eax, {LARGEST_UNSET_FRAME}
    cmp rcx, rax
    cmova rcx, rax
    sub rdi, rcx
    shadow_of rdi
    mov al, 0x80
    rep stosb
    shadow_leave

# Looks at the first three arguments, and at the first four bytes that are sent. Fewer may be a wake-up call,
# whose content is of no account.
.Lshadow_syscall:
    shadow_enter
    shadow_leave_if_in_allocator
    mov r8d, 7
    mov rsi, [rsp + 8]
    call .Lshadow_argument
    mov r8d, 2
    mov rsi, [rsp + 24]
    call .Lshadow_argument
    mov r8d, 6
    mov rsi, [rsp + 16]
    call .Lshadow_argument
    mov eax, [rsp + 40]
    cmp eax, {SYS_write}
    je 2f
    cmp eax, {SYS_pwrite}
    je 2f
    cmp eax, {SYS_sendto}
    jne .Lshadow_done
2:  cmp qword ptr [rsp + 24], 4
    jb .Lshadow_done
    lea rcx, [rsi + {SKEW}]
    shr rcx, {UNIT_BITS}
    cmp ecx, 128
    jae .Lshadow_done
    bt [rbx + {UNITS}], rcx
    jnc .Lshadow_done
    mov rcx, rsi
    shadow_of rcx
    mov ecx, [rcx]
    not ecx
    test [rbx + {UNSET}], ecx
    jnz .Lshadow_done
    mov edx, {FOR_UNSET_BUFFER}
    call .Lshadow_log_use
    shadow_leave
# The register with the number r8 holds rsi.
.Lshadow_argument:
    mov rax, [rbx + 8 * r8 + {REGISTERS}]
    shadow_object
    mov edx, {FOR_UNSET_ARGUMENT}
    test al, al
    js .Lshadow_log
    mov edx, {FOR_ARGUMENT}
    cmp eax, {FIRST_VARIABLE}
    jb 2f
    cmp rax, [rdi + 16]
    je .Lshadow_log
2:  ret

.org {LEN}
.Lshadow_end:
.popsection
