// The definitions that symbols/exports makes for the names in its tables.
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>

// Sets errno, and says that a function is missing unless that has been said.
void rxed_missing(const char *name, atomic_bool *said);

// They pass on six words, which is more than any function that we define in several versions takes.
#define WORDS long a, long b, long c, long d, long e, long f
#define PLACEHOLDER __attribute__((weak)) long

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define VARIABLE(name) PLACEHOLDER name;

#define IGNORED(name)                                                                                                  \
	PLACEHOLDER name(WORDS)                                                                                        \
	{                                                                                                              \
		return 0;                                                                                              \
	}

#define MISSING(name, result, loud)                                                                                    \
	PLACEHOLDER name(WORDS)                                                                                        \
	{                                                                                                              \
		static atomic_bool said = !loud;                                                                       \
		rxed_missing(#name, &said);                                                                            \
		return result;                                                                                         \
	}

#define VARIABLE_AGAIN(name, alias, version)                                                                           \
	__asm__(".symver " #alias ", " #name "@" version);                                                             \
	long alias;

#define FUNCTION_AGAIN(name, alias, version)                                                                           \
	__asm__(".symver " #alias ", " #name "@" version);                                                             \
	long alias(WORDS)                                                                                              \
	{                                                                                                              \
		return name(a, b, c, d, e, f);                                                                         \
	}
