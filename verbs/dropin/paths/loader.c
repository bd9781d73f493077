// Gives our libraries to a program that asks for rdma-core's by any name or path, and says when a
// plug-in cannot load for want of a symbol. Its program would carry on over TCP without a word.
#include <errno.h>
#include <stdio.h>

#include "paths.h"

FINDS(dlopen)
FINDS(dlerror)

// Python's wheels carry copies with names such as libibverbs-1a2b3c4d.so.1.
static bool is_named(const char *path, const char *library)
{
	const char *file = basename(path);
	return starts_with(file, library) && (starts_with(file + strlen(library), ".so") || file[strlen(library)] == '-');
}

// rdma-core adds versions, and also adds names to a private version that exists.
static bool is_for_want_of_ours(const char *why)
{
	return (strstr(why, "IBVERBS_") || strstr(why, "RDMACM_")) &&
	       (strstr(why, "not found") || strstr(why, "undefined symbol"));
}

char *dlerror(void)
{
	static atomic_bool said;
	char *why = NEXT(dlerror)();
	if (why && is_for_want_of_ours(why) && !atomic_exchange(&said, true))
		fprintf(stderr, "rxed: %s needs a newer rdma-core than rxed knows; upgrade rxed: %s\n",
		        program_invocation_short_name, why);
	return why;
}

// Not every program asks why. The second attempt leaves the reason for one that does.
__attribute__((noinline)) static void *open_by_path(const char *path, int flags)
{
	void *library = NEXT(dlopen)(path, flags);
	return library || !dlerror() ? library : NEXT(dlopen)(path, flags);
}

// The C library looks for a bare name, and for $ORIGIN, on behalf of the code that it returns to.
// So the last call must be a jump.
void *dlopen(const char *path, int flags)
{
	next_dlerror();
	if (path && is_named(path, "libibverbs"))
		path = "libibverbs.so.1";
	else if (path && is_named(path, "librdmacm"))
		path = "librdmacm.so.1";
	else if (path && strchr(path, '/') && !strchr(path, '$'))
		return open_by_path(path, flags);
	return NEXT(dlopen)(path, flags);
}
