// Adds our names to the end of the kernel's folders that would have them, for /sys/class/infiniband*
// and the like. /sys/devices is left out: find goes deep there, and checks that ".." leads back.
#undef _FILE_OFFSET_BITS
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "paths.h"

FINDS(readdir)
FINDS(rewinddir)
FINDS(closedir)

static const struct addition {
	const char *folder, *name;
} additions[] = {
	{"/dev", "infiniband"},
	{"/sys/class", "infiniband"},
	{"/sys/class", "infiniband_verbs"},
	{"/sys/class/misc", "rdma_cm"},
	{0},
};

// The streams of those folders that have come to the kernel's end. Any more get no additions.
static struct tail {
	DIR *_Atomic stream;
	const struct addition *next;
	struct dirent entry;
} tails[16];

#define END_OF_TAILS (tails + sizeof tails / sizeof *tails)

static struct tail *tail_of(DIR *stream)
{
	for (struct tail *tail = tails; tail < END_OF_TAILS; tail++)
		if (tail->stream == stream)
			return tail;
	for (struct tail *tail = tails; tail < END_OF_TAILS; tail++) {
		if (atomic_compare_exchange_strong(&tail->stream, &(DIR *){NULL}, stream)) {
			tail->next = additions;
			return tail;
		}
	}
	return NULL;
}

static struct dirent *next_addition(DIR *stream)
{
	char folder[32] = ""; // A path that is cut short here is too long to be one of them.
	folder_path(dirfd(stream), folder, sizeof folder);
	for (const struct addition *a = additions; a->folder; a++) {
		struct tail *tail = strcmp(folder, a->folder) ? NULL : tail_of(stream);
		if (!tail || a < tail->next)
			continue;
		tail->next = a + 1;
		bool kernel_has_it = !syscall(SYS_faccessat, dirfd(stream), a->name, F_OK);
		if (!kernel_has_it && !faccessat(dirfd(stream), a->name, F_OK, 0)) {
			tail->entry = (struct dirent){.d_ino = 1, .d_reclen = sizeof tail->entry, .d_type = DT_UNKNOWN};
			strcpy(tail->entry.d_name, a->name);
			return &tail->entry;
		}
	}
	return NULL;
}

struct dirent *readdir(DIR *stream)
{
	struct dirent *entry = NEXT(readdir)(stream);
	if (entry)
		return entry;
	int error = errno;
	entry = next_addition(stream);
	errno = error;
	return entry;
}
ALSO_64(readdir);

static void forget(DIR *stream)
{
	for (struct tail *tail = tails; tail < END_OF_TAILS; tail++)
		if (tail->stream == stream)
			tail->stream = NULL;
}

void rewinddir(DIR *stream)
{
	forget(stream);
	NEXT(rewinddir)(stream);
}

int closedir(DIR *stream)
{
	forget(stream);
	return NEXT(closedir)(stream);
}
