# Builds the libraries that "rxe run" puts under a program, into $(OUT).
OUT ?= ../../bin/lib
CFLAGS ?= -O2 -g
WARNINGS ?= -Wall -Wextra -Werror
LINK = $(CC) -std=gnu11 -D_GNU_SOURCE $(CPPFLAGS) $(CFLAGS) $(WARNINGS) -I. -pthread -fPIC -shared $(LDFLAGS) \
	-Wl,-z,defs,-z,now,-Bsymbolic-functions,-soname,$(@F) -o $@

# The system's library says which names and versions ours must have.
system = $(shell $(CC) -print-file-name=$(1).so)

.PHONY: all check
all: $(addprefix $(OUT)/,libibverbs.so librdmacm.so librxed-paths.so)

# Succeeds if the libraries can be built. ATOMIC WRITE came with rdma-core 44.
check:
	@printf '#include <rdma/rdma_cma.h>\nint op = IBV_WR_ATOMIC_WRITE;\n' | $(CC) $(CPPFLAGS) -fsyntax-only -xc -

$(OUT)/libibverbs.so.1: $(wildcard abi/* ibverbs/*) $(OUT)/.build/libibverbs.map $(OUT)/.build/libibverbs.c
	$(LINK) $(filter %.c,$^) -Wl,--version-script=$(filter %.map,$^)

$(OUT)/librdmacm.so.1: $(wildcard abi/*.h ibverbs/shared.h rdmacm/*) $(OUT)/.build/librdmacm.map $(OUT)/.build/librdmacm.c $(OUT)/libibverbs.so.1
	$(LINK) $(filter %.c %.so.1,$^) -Wl,--version-script=$(filter %.map,$^)

$(OUT)/librxed-paths.so: paths/paths.c
	@mkdir -p $(@D)
	$(LINK) -fno-builtin $< -ldl

# Some programs dlopen this name first.
$(OUT)/%.so: $(OUT)/%.so.1
	ln -sf $(<F) $@

$(OUT)/.build/%.map $(OUT)/.build/%.c: exports
	@mkdir -p $(@D)
	CC='$(CC) $(CPPFLAGS)' ./exports $(call system,$*) $(@D)/$*

.SECONDARY:
.DELETE_ON_ERROR:
