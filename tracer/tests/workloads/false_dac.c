// Stands in for a DAC. It reports in its error code what it was allowed to do, or it crashes.
// build: -shared -fPIC -O2
// build crash: -shared -fPIC -O2 -DCRASH
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

static unsigned rights;

__attribute__((constructor)) static void try_rights(void) {
    rights = (geteuid() == 0) | (open("/dev/null", O_WRONLY) >= 0) << 1 |
             (socket(AF_UNIX, SOCK_STREAM, 0) >= 0) << 2 | (kill(getpid(), 0) == 0) << 3;
}

int DllMain(void) { return 1; }

unsigned CLRDataCreateInstance(void) {
#ifdef CRASH
    __builtin_trap();
#endif
    return 0xdac00000 | rights;
}
