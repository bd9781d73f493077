// Says when a program is started that our libraries cannot reach. "rxe run" does the same for the
// command itself. This may run after vfork, so it neither allocates nor uses a stream.
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "paths.h"

FINDS(execve)
FINDS(execvpe)
FINDS_VERSION(posix_spawn, "GLIBC_2.15")
FINDS_VERSION(posix_spawnp, "GLIBC_2.15")

// Every copy of libibverbs reads this variable. Other static programs are too many to mention.
#define MARK_OF_LIBIBVERBS "RDMAV_FORK_SAFE"

static bool is_static(int fd)
{
	ElfW(Ehdr) header;
	if (pread(fd, &header, sizeof header, 0) != sizeof header || memcmp(header.e_ident, ELFMAG, SELFMAG))
		return false;
	for (int i = 0; i < header.e_phnum; i++) {
		ElfW(Phdr) segment;
		if (pread(fd, &segment, sizeof segment, header.e_phoff + i * sizeof segment) != sizeof segment ||
		    segment.p_type == PT_INTERP)
			return false;
	}
	return true;
}

static bool has_own_libibverbs(const char *path, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	void *bytes = is_static(fd) ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
	close(fd);
	if (bytes == MAP_FAILED)
		return false;
	bool found = memmem(bytes, size, MARK_OF_LIBIBVERBS, sizeof MARK_OF_LIBIBVERBS);
	munmap(bytes, size);
	return found;
}

// Returns the end of a sentence about a program, or NULL if all is well with it.
static const char *obstacle(const char *path)
{
	struct stat file;
	if (stat(path, &file) || !S_ISREG(file.st_mode))
		return NULL;
	if ((file.st_mode & S_ISUID && file.st_uid != getuid()) || (file.st_mode & S_ISGID && file.st_gid != getgid()))
		return " is setuid or setgid, so it will not see rxed; start rxe run as its owner\n";
	if (getuid() && getxattr(path, "security.capability", NULL, 0) > 0)
		return " has file capabilities, so it will not see rxed; run a copy of it, which has none\n";
	if (has_own_libibverbs(path, file.st_size))
		return " is statically linked, so it will not see rxed; link it with the shared libibverbs\n";
	return NULL;
}

static void check(const char *path)
{
	int error = errno;
	const char *why = obstacle(path);
	if (why) {
		struct iovec line[] = {{"rxed: ", 6}, {(char *)path, strlen(path)}, {(char *)why, strlen(why)}};
		TEMP_FAILURE_RETRY(writev(STDERR_FILENO, line, 3));
	}
	errno = error;
}

static void check_on_path(const char *file)
{
	const char *folders = getenv("PATH");
	if (strchr(file, '/')) {
		check(file);
		return;
	}
	for (size_t length; folders && *folders; folders += length + (folders[length] == ':')) {
		char path[PATH_MAX];
		length = strcspn(folders, ":");
		if (length + strlen(file) + sizeof "/" > sizeof path)
			continue;
		strcpy(stpcpy(mempcpy(path, folders, length), length ? "/" : ""), file);
		if (!access(path, X_OK)) {
			check(path);
			return;
		}
	}
}

int execve(const char *path, char *const args[], char *const env[])
{
	check(path);
	return NEXT(execve)(path, args, env);
}

int execvpe(const char *file, char *const args[], char *const env[])
{
	check_on_path(file);
	return NEXT(execvpe)(file, args, env);
}

int execv(const char *path, char *const args[])
{
	return execve(path, args, environ);
}

int execvp(const char *file, char *const args[])
{
	return execvpe(file, args, environ);
}

// Inside the C library, the calls that take a list do not come by those that take an array.
#define WRAP_LIST(name, with_array, environment)                                                                       \
	int name(const char *path, const char *first, ...)                                                             \
	{                                                                                                              \
		va_list rest;                                                                                          \
		size_t count = 1;                                                                                      \
		va_start(rest, first);                                                                                 \
		while (va_arg(rest, char *))                                                                           \
			count++;                                                                                       \
		va_end(rest);                                                                                          \
		char *args[count + 1];                                                                                 \
		args[0] = (char *)first;                                                                               \
		va_start(rest, first);                                                                                 \
		for (size_t i = 1; i <= count; i++)                                                                    \
			args[i] = va_arg(rest, char *);                                                                \
		char **env = environment;                                                                              \
		va_end(rest);                                                                                          \
		return with_array(path, args, env);                                                                    \
	}

WRAP_LIST(execl, execve, environ)
WRAP_LIST(execlp, execvpe, environ)
WRAP_LIST(execle, execve, va_arg(rest, char **))

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *attr,
                char *const args[], char *const env[])
{
	check(path);
	return NEXT(posix_spawn)(pid, path, actions, attr, args, env);
}

int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *attr,
                 char *const args[], char *const env[])
{
	check_on_path(file);
	return NEXT(posix_spawnp)(pid, file, actions, attr, args, env);
}
