// A preload that finds /dev/infiniband and /sys/class/infiniband* under $RXED_ROOT. UCX, hwloc and
// others look there without asking libibverbs.
//
// It declares the functions that it wraps by itself, because the C library's headers rename and
// redefine them depending on the compiler's flags.
#include <dlfcn.h>
#include <linux/fcntl.h>
#include <linux/limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/types.h>

char *getenv(const char *name);

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

// Returns the path to use instead of one, which may be in the buffer.
static const char *redirect(const char *path, char buffer[static PATH_MAX])
{
	if (!path || !(starts_with(path, "/sys/class/infiniband") || starts_with(path, "/dev/infiniband")))
		return path;
	const char *root = getenv("RXED_ROOT");
	if (!root || strlen(root) + strlen(path) >= PATH_MAX)
		return path;
	strcpy(stpcpy(buffer, root), path);
	return buffer;
}

// Calls the function that a wrapper hides, with its path redirected.
#define FORWARD(name, ...)                                                                                             \
	static void *_Atomic next;                                                                                     \
	char buffer[PATH_MAX];                                                                                         \
	if (!next)                                                                                                     \
		next = dlsym(RTLD_NEXT, #name);                                                                        \
	path = redirect(path, buffer);                                                                                 \
	return ((__typeof__(name) *)next)(__VA_ARGS__)

#define WRAP(type, name, parameters, ...)                                                                              \
	type name parameters                                                                                           \
	{                                                                                                              \
		FORWARD(name, __VA_ARGS__);                                                                            \
	}

// The open functions have a mode only if they may create a file.
#define WRAP_OPEN(name, parameters, ...)                                                                               \
	int name parameters                                                                                            \
	{                                                                                                              \
		va_list rest;                                                                                          \
		va_start(rest, flags);                                                                                 \
		mode_t mode = flags & (O_CREAT | __O_TMPFILE) ? va_arg(rest, mode_t) : 0;                              \
		va_end(rest);                                                                                          \
		FORWARD(name, __VA_ARGS__, mode);                                                                      \
	}

// clang-format off
WRAP_OPEN(open,     (const char *path, int flags, ...), path, flags)
WRAP_OPEN(open64,   (const char *path, int flags, ...), path, flags)
WRAP_OPEN(openat,   (int dir, const char *path, int flags, ...), dir, path, flags)
WRAP_OPEN(openat64, (int dir, const char *path, int flags, ...), dir, path, flags)

WRAP(int,     __open_2,   (const char *path, int flags), path, flags)
WRAP(int,     __open64_2, (const char *path, int flags), path, flags)
WRAP(void *,  fopen,      (const char *path, const char *mode), path, mode)
WRAP(void *,  fopen64,    (const char *path, const char *mode), path, mode)
WRAP(void *,  opendir,    (const char *path), path)
WRAP(int,     scandir,    (const char *path, void *list, void *filter, void *order), path, list, filter, order)
WRAP(int,     scandir64,  (const char *path, void *list, void *filter, void *order), path, list, filter, order)
WRAP(int,     access,     (const char *path, int mode), path, mode)
WRAP(int,     faccessat,  (int dir, const char *path, int mode, int flags), dir, path, mode, flags)
WRAP(ssize_t, readlink,   (const char *path, char *target, size_t size), path, target, size)
WRAP(int,     stat,       (const char *path, void *status), path, status)
WRAP(int,     stat64,     (const char *path, void *status), path, status)
WRAP(int,     lstat,      (const char *path, void *status), path, status)
WRAP(int,     lstat64,    (const char *path, void *status), path, status)
WRAP(int,     fstatat,    (int dir, const char *path, void *status, int flags), dir, path, status, flags)
WRAP(int,     fstatat64,  (int dir, const char *path, void *status, int flags), dir, path, status, flags)
WRAP(int,     statx,      (int dir, const char *path, int flags, unsigned mask, void *status), dir, path, flags, mask, status)
// clang-format on
