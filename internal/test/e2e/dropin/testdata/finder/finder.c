// Prints the first device's name. With LINKED it calls libibverbs, and else the library that its
// argument names.
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>

static int print_first(struct ibv_device **list)
{
	return !list || !*list || puts(list[0]->name) < 0;
}

#ifdef LINKED
int main(void)
{
	return print_first(ibv_get_device_list(NULL));
}
#else
int main(int argc, char **argv)
{
	void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;
	struct ibv_device **(*get_list)(int *) = library ? dlsym(library, "ibv_get_device_list") : NULL;
	return !get_list || print_first(get_list(NULL));
}
#endif
