// Checks of the drop-in libraries that no packaged program makes. The argument names one.
#include "checks.h"

extern const struct check memory_checks[], queues_checks[], events_checks[], cm_checks[];
extern const struct check fork_checks[], resize_checks[], death_checks[], racing_checks[];
extern const struct check windows_checks[], discard_checks[];
extern const struct check linux_checks[];

int main(int argc, char **argv)
{
	static const struct check *const lists[] = {
		memory_checks, queues_checks, events_checks, cm_checks,      fork_checks,
		resize_checks, death_checks,  racing_checks, windows_checks, discard_checks,
		linux_checks,
	};
	for (size_t i = 0; argc == 2 && i < sizeof lists / sizeof *lists; i++) {
		for (const struct check *c = lists[i]; c->name; c++) {
			if (!strcmp(argv[1], c->name)) {
				c->run();
				return 0;
			}
		}
	}
	fputs("no such check\n", stderr);
	return 2;
}
