// Looks for the device through each call of the C library that takes a path.
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <gnu/libc-version.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#define DEVICE "/sys/class/infiniband/rxed0"
#define REAL "/sys/devices/virtual/infiniband/rxed0"
#define TYPE DEVICE "/node_type"

static int visits;

static int visit(const char *path, const struct stat *status, int kind)
{
	visits += kind == FTW_F && S_ISREG(status->st_mode) && !strcmp(path, DEVICE "/ports/1/pkeys/0");
	return 0;
}

static int visit_at(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	assert(!strchr(path + place->base, '/') && path[place->base - 1] == '/');
	return visit(path, status, kind);
}

static void holds_type(int fd)
{
	char text[16] = "";
	assert(read(fd, text, sizeof text - 1) > 0 && !strcmp(text, "1: CA\n"));
}

static void open_it(void)
{
	volatile int unknown = O_RDONLY; // With _FORTIFY_SOURCE that makes it another function.
	holds_type(open(TYPE, O_RDONLY));
	holds_type(open(TYPE, unknown));
	holds_type(open("//sys/./kernel/../class//infiniband/rxed0/node_type", O_RDONLY));
	holds_type(openat(open("/", O_PATH), TYPE + 1, unknown));
	holds_type(openat(open("/sys/class", O_RDONLY), "infiniband/rxed0/node_type", O_RDONLY));
	holds_type(openat(dirfd(opendir(DEVICE)), "node_type", O_RDONLY));
	holds_type(fileno(fopen(TYPE, "r")));
	holds_type(fileno(freopen(TYPE, "r", stdin)));
}

static void ask_about_it(void)
{
	struct stat status;
	assert(!stat("/dev/infiniband/uverbs0", &status) && S_ISCHR(status.st_mode));
	assert(!lstat(DEVICE, &status) && S_ISLNK(status.st_mode) && !fstatat(AT_FDCWD, TYPE, &status, 0));
	assert(!statx(AT_FDCWD, TYPE, 0, STATX_TYPE, &(struct statx){0}));
	int (*old_stat)(int, const char *, struct stat *) = dlsym(RTLD_DEFAULT, "__xstat");
	assert(!old_stat(1, DEVICE, &status) && S_ISDIR(status.st_mode));
	assert(!eaccess(TYPE, R_OK) && !faccessat(AT_FDCWD, TYPE, R_OK, 0) && pathconf(DEVICE, _PC_NAME_MAX) > 0);
	assert(!statfs(TYPE, &(struct statfs){0}) && !statvfs(TYPE, &(struct statvfs){0}));
	assert(llistxattr(TYPE, NULL, 0) >= 0 && inotify_add_watch(inotify_init(), DEVICE, IN_DELETE_SELF) >= 0);

	const char *usual[] = {DEVICE "/node_desc",        DEVICE "/fw_ver",
	                       DEVICE "/parent",           DEVICE "/ports/1/lid",
	                       DEVICE "/ports/1/sm_lid",   DEVICE "/ports/1/lid_mask_count",
	                       DEVICE "/ports/1/cap_mask", DEVICE "/ports/1/hw_counters",
	                       DEVICE "/ports/1/gids/9",   "/dev/infiniband/rdma_cm",
	                       "/sys/class/misc/rdma_cm/abi_version"};
	for (size_t i = 0; i < sizeof usual / sizeof *usual; i++)
		assert(!access(usual[i], R_OK));
}

static void get_its_name(void)
{
	char path[PATH_MAX] = "", link[32];
	assert(readlink(DEVICE, path, sizeof path) > 0 && !strcmp(path, "../../devices/virtual/infiniband/rxed0"));
	assert(realpath(DEVICE, path) && !strcmp(path, REAL));
	assert(realpath(DEVICE "/../..", path) && !strcmp(path, "/sys/devices/virtual"));
	assert(!strcmp(canonicalize_file_name(DEVICE "/subsystem"), "/sys/class/infiniband"));
	sprintf(link, "/proc/self/fd/%d", open(DEVICE, O_PATH));
	assert(readlinkat(AT_FDCWD, link, path, sizeof path) == strlen(REAL) && !memcmp(path, REAL, strlen(REAL)));
	assert(!chdir("/sys/class") && !chdir("infiniband/rxed0") && getcwd(path, sizeof path) && !strcmp(path, REAL));
}

static void walk_through_it(void)
{
	struct dirent **entries;
	assert(scandir(DEVICE "/ports", &entries, NULL, alphasort) == 3 && !strcmp(entries[2]->d_name, "1"));
	assert(scandirat(AT_FDCWD, "/sys/class/infiniband", &entries, NULL, alphasort) == 3);
	DIR *classes = opendir("/sys/class");
	for (int pass = 0; pass < 2; pass++, rewinddir(classes)) {
		int seen = 0;
		for (struct dirent *entry = readdir(classes); entry; entry = readdir(classes))
			seen += !strcmp(entry->d_name, "infiniband") || !strcmp(entry->d_name, "infiniband_verbs");
		assert(seen == 2);
	}
	glob_t found;
	assert(!glob("/sys/class/infiniband*/*/node_t*", 0, NULL, &found));
	assert(found.gl_pathc == 1 && !strcmp(found.gl_pathv[0], TYPE));
	assert(!ftw(DEVICE "/ports", visit, 4) && !nftw(DEVICE "/ports", visit_at, 4, FTW_PHYS) && visits == 2);
	FTS *tree = fts_open((char *[]){DEVICE "/ports/1/pkeys", NULL}, FTS_PHYSICAL, NULL);
	assert(fts_read(tree)->fts_info == FTS_D && !strcmp(fts_read(tree)->fts_name, "0"));
}

static int skip_all(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)path, (void)status, (void)kind, (void)place;
	return FTW_SKIP_SUBTREE;
}

static int lstat_nothing(const char *path, struct stat *status)
{
	(void)path, (void)status;
	return errno = ENOENT, -1;
}

// The C library also has older versions of these functions, which a wrapper must not fall back to.
static void keep_their_versions(void)
{
	assert(!nftw("/proc", skip_all, 4, FTW_ACTIONRETVAL));
	glob_t found = {.gl_stat = stat, .gl_lstat = lstat_nothing};
	assert(glob("/proc", GLOB_ALTDIRFUNC, NULL, &found) == GLOB_NOMATCH);

	char script[32], *args[] = {script, NULL};
	int fd = memfd_create("script", 0);
	assert(dprintf(fd, "exit\n") > 0 && sprintf(script, "/proc/self/fd/%d", fd));
	assert(posix_spawn(&(pid_t){0}, script, NULL, NULL, args, args + 1) == ENOEXEC);
	assert(posix_spawnp(&(pid_t){0}, script, NULL, NULL, args, args + 1) == ENOEXEC);
}

int main(void)
{
	puts(gnu_get_libc_version());
	assert(!clearenv());
	keep_their_versions();
	open_it();
	ask_about_it();
	get_its_name();
	walk_through_it();
}
