// starter CALL PROGRAM FIRST SECOND starts a program by a call that no shell uses, and names the
// call in the program's environment.
#define _GNU_SOURCE
#include <assert.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	char *call = argv[1], *program = argv[2], *env[2] = {NULL};
	assert(argc == 5 && asprintf(env, "STARTED_BY=%s", call) > 0);
	if (!strcmp(call, "execle"))
		return execle(program, program, argv[3], argv[4], NULL, env);
	assert(!putenv(*env));
	if (!strcmp(call, "execl"))
		return execl(program, program, argv[3], argv[4], NULL);
	if (!strcmp(call, "execlp"))
		return execlp(program, program, argv[3], argv[4], NULL);
	int status;
	assert(!posix_spawn(&(pid_t){0}, program, NULL, NULL, argv + 2, environ) && wait(&status) > 0);
	return status != 0;
}
