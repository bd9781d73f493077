// The calls that take a path and give none back.
#include <linux/fcntl.h>
#include <stdarg.h>

#include "paths.h"

// The folder of the functions that have no parameter of this name.
static const int dir = AT_FDCWD;

// Calls the function that a wrapper hides, with its path redirected.
#define FORWARD(redirection, name, ...)                                                                                \
	char buffer[PATH_MAX];                                                                                         \
	path = redirection(dir, path, buffer);                                                                         \
	return NEXT(name)(__VA_ARGS__)

#define WRAP_WITH(redirection, type, name, parameters, ...)                                                            \
	FINDS(name)                                                                                                    \
	type name parameters                                                                                           \
	{                                                                                                              \
		FORWARD(redirection, name, __VA_ARGS__);                                                               \
	}

#define WRAP(...) WRAP_WITH(redirect, __VA_ARGS__)
#define WRAP_READ(...) WRAP_WITH(redirect_to_read, __VA_ARGS__)

// The open functions have a mode only if they may create a file.
#define WRAP_OPEN(name, parameters, ...)                                                                               \
	FINDS(name)                                                                                                    \
	int name parameters                                                                                            \
	{                                                                                                              \
		va_list rest;                                                                                          \
		va_start(rest, flags);                                                                                 \
		mode_t mode = flags & (O_CREAT | __O_TMPFILE) ? va_arg(rest, mode_t) : 0;                              \
		va_end(rest);                                                                                          \
		FORWARD((flags & (O_DIRECTORY | O_PATH) ? redirect : redirect_to_read), name, __VA_ARGS__, mode);      \
	}

// clang-format off
WRAP_OPEN(open,     (const char *path, int flags, ...), path, flags)
WRAP_OPEN(open64,   (const char *path, int flags, ...), path, flags)
WRAP_OPEN(openat,   (int dir, const char *path, int flags, ...), dir, path, flags)
WRAP_OPEN(openat64, (int dir, const char *path, int flags, ...), dir, path, flags)

WRAP_READ(int,    __open_2,     (const char *path, int flags), path, flags)
WRAP_READ(int,    __open64_2,   (const char *path, int flags), path, flags)
WRAP_READ(int,    __openat_2,   (int dir, const char *path, int flags), dir, path, flags)
WRAP_READ(int,    __openat64_2, (int dir, const char *path, int flags), dir, path, flags)
WRAP_READ(void *, fopen,        (const char *path, const char *mode), path, mode)
WRAP_READ(void *, fopen64,      (const char *path, const char *mode), path, mode)
WRAP_READ(void *, freopen,      (const char *path, const char *mode, void *file), path, mode, file)
WRAP_READ(void *, freopen64,    (const char *path, const char *mode, void *file), path, mode, file)

WRAP(void *,  opendir,     (const char *path), path)
WRAP(int,     scandir,     (const char *path, void *list, void *filter, void *order), path, list, filter, order)
WRAP(int,     scandir64,   (const char *path, void *list, void *filter, void *order), path, list, filter, order)
WRAP(int,     scandirat,   (int dir, const char *path, void *list, void *filter, void *order), dir, path, list, filter, order)
WRAP(int,     scandirat64, (int dir, const char *path, void *list, void *filter, void *order), dir, path, list, filter, order)
WRAP(int,     chdir,       (const char *path), path)
WRAP(int,     access,      (const char *path, int mode), path, mode)
WRAP(int,     eaccess,     (const char *path, int mode), path, mode)
WRAP(int,     euidaccess,  (const char *path, int mode), path, mode)
WRAP(int,     faccessat,   (int dir, const char *path, int mode, int flags), dir, path, mode, flags)
WRAP(int,     stat,        (const char *path, void *status), path, status)
WRAP(int,     stat64,      (const char *path, void *status), path, status)
WRAP(int,     lstat,       (const char *path, void *status), path, status)
WRAP(int,     lstat64,     (const char *path, void *status), path, status)
WRAP(int,     fstatat,     (int dir, const char *path, void *status, int flags), dir, path, status, flags)
WRAP(int,     fstatat64,   (int dir, const char *path, void *status, int flags), dir, path, status, flags)
WRAP(int,     statx,       (int dir, const char *path, int flags, unsigned mask, void *status), dir, path, flags, mask, status)
WRAP(int,     statfs,      (const char *path, void *status), path, status)
WRAP(int,     statfs64,    (const char *path, void *status), path, status)
WRAP(int,     statvfs,     (const char *path, void *status), path, status)
WRAP(int,     statvfs64,   (const char *path, void *status), path, status)
WRAP(long,    pathconf,    (const char *path, int which), path, which)
WRAP(ssize_t, getxattr,    (const char *path, const char *key, void *value, size_t size), path, key, value, size)
WRAP(ssize_t, lgetxattr,   (const char *path, const char *key, void *value, size_t size), path, key, value, size)
WRAP(ssize_t, listxattr,   (const char *path, char *keys, size_t size), path, keys, size)
WRAP(ssize_t, llistxattr,  (const char *path, char *keys, size_t size), path, keys, size)
WRAP(int,     inotify_add_watch, (int fd, const char *path, unsigned mask), fd, path, mask)
WRAP(int,     name_to_handle_at, (int dir, const char *path, void *handle, int *mount, int flags), dir, path, handle, mount, flags)
// clang-format on

// Programs that were built for glibc before 2.33, as conda's are, call these. On 64-bit machines
// there is only one version of the structure.
#define OLD_STAT(name, now, parameters, ...)                                                                           \
	int name parameters                                                                                            \
	{                                                                                                              \
		(void)version;                                                                                         \
		return now(__VA_ARGS__);                                                                               \
	}

// clang-format off
OLD_STAT(__xstat,      stat,      (int version, const char *path, void *status), path, status)
OLD_STAT(__xstat64,    stat64,    (int version, const char *path, void *status), path, status)
OLD_STAT(__lxstat,     lstat,     (int version, const char *path, void *status), path, status)
OLD_STAT(__lxstat64,   lstat64,   (int version, const char *path, void *status), path, status)
OLD_STAT(__fxstatat,   fstatat,   (int version, int dir, const char *path, void *status, int flags), dir, path, status, flags)
OLD_STAT(__fxstatat64, fstatat64, (int version, int dir, const char *path, void *status, int flags), dir, path, status, flags)
// clang-format on
