// The calls that walk through folders. Inside the C library they do not come by our other wrappers.
#undef _FILE_OFFSET_BITS
#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "paths.h"

FINDS_VERSION(glob, "GLIBC_2.27")
FINDS_VERSION(nftw, "GLIBC_2.3.3")
FINDS(fts_open)

static void *open_folder(const char *path)
{
	return opendir(path);
}

static struct dirent *read_folder(void *folder)
{
	return readdir(folder);
}

static void close_folder(void *folder)
{
	closedir(folder);
}

int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
	char buffer[PATH_MAX];
	if (flags & GLOB_ALTDIRFUNC || redirect(AT_FDCWD, pattern, buffer) == pattern)
		return NEXT(glob)(pattern, flags, on_error, found);
	found->gl_opendir = open_folder;
	found->gl_readdir = read_folder;
	found->gl_closedir = close_folder;
	found->gl_stat = stat;
	found->gl_lstat = lstat;
	return NEXT(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
}
ALSO_64(glob);

// The program's function for the thread's innermost walk: one or the other.
static _Thread_local struct visitor {
	__nftw_func_t with_place;
	__ftw_func_t plain;
} visitor;

static int visit(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	size_t added = added_length(path, strlen(path));
	if (visitor.plain)
		return visitor.plain(path + added, status, kind == FTW_SLN ? FTW_NS : kind);
	return visitor.with_place(path + added, status, kind, &(struct FTW){place->base - added, place->level});
}

static int walk(const char *path, struct visitor inner, int descriptors, int flags)
{
	char buffer[PATH_MAX];
	struct visitor outer = visitor;
	visitor = inner;
	int result = NEXT(nftw)(redirect(AT_FDCWD, path, buffer), visit, descriptors, flags);
	visitor = outer;
	return result;
}

int nftw(const char *path, __nftw_func_t function, int descriptors, int flags)
{
	return walk(path, (struct visitor){.with_place = function}, descriptors, flags);
}
ALSO_64(nftw);

int ftw(const char *path, __ftw_func_t function, int descriptors)
{
	return walk(path, (struct visitor){.plain = function}, descriptors, 0);
}
ALSO_64(ftw);

// The entries have the redirected paths, which lead to the same files.
FTS *fts_open(char *const *paths, int options, int (*order)(const FTSENT **, const FTSENT **))
{
	size_t count = 0, done = 0;
	while (paths[count])
		count++;
	char buffer[PATH_MAX], **ours = calloc(count + 1, sizeof *ours);
	for (; ours && done < count; done++) {
		ours[done] = strdup(redirect(AT_FDCWD, paths[done], buffer));
		if (!ours[done])
			break;
	}
	FTS *tree = ours && done == count ? NEXT(fts_open)(ours, options, order) : NULL;
	while (done)
		free(ours[--done]);
	free(ours);
	return tree;
}
__asm__(".globl fts64_open\n.set fts64_open, fts_open");
