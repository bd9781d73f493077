// What a program hears when it calls a function that we lack. Many carry on over TCP without a word.
#include <stdio.h>
#include <string.h>

#include "missing.h"

void rxed_missing(const char *name, atomic_bool *said)
{
	const char *remedy = strcmp(name, "rsocket")
	                             ? "turn off the feature that needs it"
	                             : "rsockets, and so librspreload, carry nothing over RDMA here; use verbs";
	if (!atomic_exchange(said, true))
		fprintf(stderr, "rxed: %s called %s, which rxed lacks: %s\n", program_invocation_short_name, name, remedy);
	errno = EOPNOTSUPP;
}
