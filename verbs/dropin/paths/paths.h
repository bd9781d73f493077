// The preload of "rxe run". It shows programs the devices where the kernel would have them, and
// says when a program is about to miss them.
//
// Most files that wrap the C library declare its functions by themselves, because its headers rename
// and redefine them depending on the compiler's flags.
#pragma once

#include <dlfcn.h>
#include <linux/limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/types.h>

// Defines next_NAME, which returns the function that our NAME hides. It looks that up while the
// program loads: dlsym discards what dlerror has to say, and is not safe after vfork.
#define FINDS_BY(name, lookup)                                                                                         \
	static void *next_##name(void)                                                                                 \
	{                                                                                                              \
		static void *_Atomic next;                                                                             \
		if (!next)                                                                                             \
			next = lookup;                                                                                 \
		return next;                                                                                           \
	}                                                                                                              \
	__attribute__((constructor)) static void find_##name(void)                                                     \
	{                                                                                                              \
		next_##name();                                                                                         \
	}

#define FINDS(name) FINDS_BY(name, dlsym(RTLD_NEXT, #name))

// Is FINDS for a function that the C library has in several versions.
#define FINDS_VERSION(name, version) FINDS_BY(name, next_in_version(#name, version))

#define NEXT(name) ((__typeof__(name) *)next_##name())

// On 64-bit machines the name that ends in 64 is the same function.
#define ALSO_64(name) __asm__(".globl " #name "64\n.set " #name "64, " #name)

#pragma GCC visibility push(hidden)

static inline bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

// Before glibc 2.36, dlsym finds a function's oldest version. dlvsym alone would pass by another preload's wrapper.
static inline void *next_in_version(const char *name, const char *version)
{
	void *wanted = dlvsym(RTLD_NEXT, name, version), *next = dlsym(RTLD_NEXT, name);
	Dl_info one, other;
	bool too_old = wanted && wanted != next && dladdr(wanted, &one) && dladdr(next, &other) &&
	               one.dli_fbase == other.dli_fbase;
	return too_old ? wanted : next;
}

// Returns the path to use instead of one that is relative to a folder. It may be in the buffer.
const char *redirect(int dir, const char *path, char buffer[static PATH_MAX]);

// Is redirect for a file that is about to be read, and so must be up to date.
const char *redirect_to_read(int dir, const char *path, char buffer[static PATH_MAX]);

// Returns how many bytes at the start of a path, which need not end with a zero, are due to redirect.
size_t added_length(const char *path, size_t length);

// Writes the path of a descriptor, or of the working folder, and returns its length or 0.
size_t folder_path(int dir, char *path, size_t size);

// Returns a connection to the process that keeps the view, or -1.
int connect_to_keeper(void);

#pragma GCC visibility pop
