// Preloaded into a run, this numbers the calls that change files, and makes one of them go wrong.
//
// FAULT_LOG     gets a line for each call: its name and its file
// FAULT_STEP    the number of the call, from 0
// FAULT_SIGNAL  is sent to the process before that call, or else
// FAULT_ERRNO   is what the call fails with
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static int setting(const char *name) {
    const char *text = getenv(name);
    return text ? atoi(text) : -1;
}

static int fails(const char *call, const char *path) {
    static atomic_int steps;
    int step = steps++, log = open(getenv("FAULT_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0600);
    dprintf(log, "%s %s\n", call, path);
    close(log);
    if (step != setting("FAULT_STEP")) return 0;
    if (setting("FAULT_SIGNAL") < 0) {
        errno = setting("FAULT_ERRNO");
        return 1;
    }
    kill(getpid(), setting("FAULT_SIGNAL"));
    // Another thread handles the signal. The signal itself may cut a sleep short.
    for (int nap = 0; nap < 5; nap++) usleep(10000);
    return 0;
}

static int fails_on(const char *call, int file) {
    char link[32], path[PATH_MAX] = "";
    struct stat status;
    if (file <= STDERR_FILENO || fstat(file, &status)) return 0;
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && fails(call, path);
}

#define REAL(call) ((__typeof__(&call))dlsym(RTLD_NEXT, #call))
#define BY_PATH(call, path, ...) (fails(#call, path) ? -1 : REAL(call)(__VA_ARGS__))
#define BY_FILE(call, file, ...) (fails_on(#call, file) ? -1 : REAL(call)(file, __VA_ARGS__))

int mkdir(const char *path, mode_t mode) { return BY_PATH(mkdir, path, path, mode); }
int rmdir(const char *path) { return BY_PATH(rmdir, path, path); }
int rename(const char *from, const char *to) { return BY_PATH(rename, to, from, to); }
int link(const char *from, const char *to) { return BY_PATH(link, to, from, to); }
int linkat(int in, const char *from, int at, const char *to, int how) {
    return BY_PATH(linkat, to, in, from, at, to, how);
}
int unlink(const char *path) { return BY_PATH(unlink, path, path); }
int unlinkat(int at, const char *path, int how) { return BY_PATH(unlinkat, path, at, path, how); }
int ftruncate(int file, off_t length) { return BY_FILE(ftruncate, file, length); }
int ftruncate64(int file, off64_t length) { return BY_FILE(ftruncate64, file, length); }
ssize_t write(int file, const void *bytes, size_t count) { return BY_FILE(write, file, bytes, count); }
ssize_t writev(int file, const struct iovec *pieces, int count) { return BY_FILE(writev, file, pieces, count); }

// What a killed process has written is kept whether it was synced or not, so these only count.
int fsync(int file) { return -fails_on("fsync", file); }
int fdatasync(int file) { return -fails_on("fdatasync", file); }
int syncfs(int file) { return -fails_on("syncfs", file); }
