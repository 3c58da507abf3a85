// Preloaded by the `slow-disk` scenario: each sync takes DELAY_US longer.
#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slowly(long call, int fd) {
    struct timespec left = {0, DELAY_US * 1000L};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {}
    return syscall(call, fd);
}

int fsync(int fd) { return slowly(SYS_fsync, fd); }
int fdatasync(int fd) { return slowly(SYS_fdatasync, fd); }
