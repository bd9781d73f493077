// The calls that give a path back. It is the one that the kernel's device would have.
#include <linux/fcntl.h>

#include "paths.h"

FINDS_VERSION(realpath, "GLIBC_2.3")
FINDS(getcwd)
FINDS(readlinkat)

_Noreturn void __chk_fail(void);

static char *restore(char *path)
{
	size_t added = path ? added_length(path, strlen(path)) : 0;
	return added ? memmove(path, path + added, strlen(path + added) + 1) : path;
}

char *realpath(const char *path, char *resolved)
{
	char buffer[PATH_MAX];
	return restore(NEXT(realpath)(redirect(AT_FDCWD, path, buffer), resolved));
}

char *canonicalize_file_name(const char *path)
{
	return realpath(path, NULL);
}

char *getcwd(char *path, size_t size)
{
	return restore(NEXT(getcwd)(path, size));
}

ssize_t readlinkat(int dir, const char *path, char *target, size_t size)
{
	char buffer[PATH_MAX];
	ssize_t length = NEXT(readlinkat)(dir, redirect(dir, path, buffer), target, size);
	// A target that may have been cut short must still look so.
	size_t added = length > 0 && (size_t)length < size ? added_length(target, length) : 0;
	if (added)
		memmove(target, target + added, length - added);
	return length - added;
}

ssize_t readlink(const char *path, char *target, size_t size)
{
	return readlinkat(AT_FDCWD, path, target, size);
}

// Programs that were built with _FORTIFY_SOURCE call the rest.
static size_t checked(size_t size, size_t room)
{
	if (size > room)
		__chk_fail();
	return size;
}

char *__realpath_chk(const char *path, char *resolved, size_t room)
{
	checked(PATH_MAX, room);
	return realpath(path, resolved);
}

char *__getcwd_chk(char *path, size_t size, size_t room)
{
	return getcwd(path, checked(size, room));
}

ssize_t __readlink_chk(const char *path, char *target, size_t size, size_t room)
{
	return readlink(path, target, checked(size, room));
}

ssize_t __readlinkat_chk(int dir, const char *path, char *target, size_t size, size_t room)
{
	return readlinkat(dir, path, target, checked(size, room));
}
