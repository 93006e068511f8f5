// Makes opening a .jpg file slow, or opening any file hang, as network storage does. See __init__.py.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// Reads the control file anew, so that a test can change it while the process runs.
static int delay_ms(const char *path, int *hangs) {
  char text[512] = "", hung[256] = "";
  int ms = 0, file = syscall(SYS_openat, AT_FDCWD, getenv("SLOW_OPEN"), O_RDONLY);
  if (file >= 0) {
    if (read(file, text, sizeof text - 1) > 0) sscanf(text, "%d %255s", &ms, hung);
    close(file);
  }
  *hangs = hung[0] && strstr(path, hung);
  return ms;
}

static int slow_open(int folder, const char *path, int flags, int mode) {
  if (getenv("SLOW_OPEN")) {
    int hangs, ms = delay_ms(path, &hangs);
    if (strstr(path, ".jpg")) usleep(1000 * ms);
    for (; hangs; delay_ms(path, &hangs)) usleep(200000);
  }
  return syscall(SYS_openat, folder, path, flags, mode);
}

#define FORWARD(folder)            \
  va_list rest;                    \
  va_start(rest, flags);           \
  int mode = va_arg(rest, int);    \
  va_end(rest);                    \
  return slow_open(folder, path, flags, mode)

int open(const char *path, int flags, ...) { FORWARD(AT_FDCWD); }
int open64(const char *path, int flags, ...) { FORWARD(AT_FDCWD); }
int openat(int folder, const char *path, int flags, ...) { FORWARD(folder); }
int openat64(int folder, const char *path, int flags, ...) { FORWARD(folder); }
