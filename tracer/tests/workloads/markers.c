// markers: fires USDT probes whose arguments take every form, and says if a semaphore is raised.
//
// build: -O2

#define _SDT_HAS_SEMAPHORES 1
#include <stdio.h>
#include <sys/sdt.h>

#define SEMAPHORE(name) __attribute__((section(".probes"))) volatile unsigned short demo_##name##_semaphore
SEMAPHORE(guarded);
SEMAPHORE(twice);
SEMAPHORE(forms);

int table[4] = {10, -20, 30, -40};

int main(int argc, char **argv) {
    (void)argv;
    char text[] = "raised";
    if (demo_guarded_semaphore)
        STAP_PROBE1(demo, guarded, text);
    STAP_PROBE1(demo, twice, 7);
    STAP_PROBE1(demo, twice, argc);
#ifdef __aarch64__
    register long value __asm__("x0") = 0x1234fe80, byte __asm__("x1") = -2, index __asm__("x3") = 3;
    register int *words __asm__("x2") = table;
    // The header's macro cannot take operands with commas.
    __asm__ volatile("adrp x4, table; 1: nop; .pushsection .note.stapsdt, \"\", \"note\"; .balign 4\n"
                     ".4byte 8, 3f - 2f, 3; .asciz \"stapsdt\"; 2: .8byte 1b, _.stapsdt.base, demo_forms_semaphore\n"
                     ".asciz \"demo\", \"forms\", \"-4@-5 1@x0 -1@w1 -2@x0 8@x0 -4@[x2, 4] -4@[x2, x3, lsl 2] "
                     "-4@[x4, #:lo12:table+8] 8f@v0\"; 3: .balign 4; .popsection"
                     :
                     : "r"(value), "r"(byte), "r"(words), "r"(index), "m"(table), "r"(*(volatile int *)table)
                     : "x4");
#else
    __asm__ volatile(STAP_PROBE_ASM(demo, forms,
                                    -4@$-5 1@%%al -1@%%ah -2@%%ax 8@%%rax -4@4(%%rdx) -4@(%%rdx,%%rcx,4) -4@8+table(%%rip) 8f@%%xmm0)
                     :
                     : "a"(0x1234fe80L), "d"(table), "c"(3L), "m"(table), "r"(*(volatile int *)table));
#endif
    printf("semaphore %d\n", demo_guarded_semaphore);
}
