// untouched: makes syscalls whose strings are on pages that it has mapped and never touched.
// It opens /absent/whole and /absent/across-pages, writes "unseen" to nothing, makes a 32-bit
// syscall whose number is that of the 64-bit writev, and executes /bin/true one two.

#define _GNU_SOURCE
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096

// The first `touched` bytes of the result end a page that is present.
static char *fresh(const char *text, int touched) {
    int file = memfd_create("text", 0);
    pwrite(file, text, strlen(text) + 1, PAGE - touched);
    // Two mappings, or the kernel would bring in the second page along with the first.
    char *pages = mmap(NULL, 2 * PAGE, PROT_READ, MAP_PRIVATE, file, 0);
    mmap(pages + PAGE, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, file, PAGE);
    (void)*(volatile char *)pages;
    return pages + PAGE - touched;
}

int main(void) {
    openat(AT_FDCWD, fresh("/absent/whole", 0), O_RDONLY);
    openat(AT_FDCWD, fresh("/absent/across-pages", 10), O_RDONLY);
    int ends[2];
    pipe(ends);
    write(ends[1], fresh("unseen", 0), 6);
#ifdef __x86_64__
    long getpid_32 = 20;
    __asm__ volatile("int $0x80" : "+a"(getpid_32) : : "r8", "r9", "r10", "r11", "memory");
#endif
    char *arguments[] = {"true", fresh("one", 0), fresh("two", 0), NULL};
    execve(fresh("/bin/true", 0), arguments, NULL);
    return 1;
}
