# Builds the libraries that "rxe run" puts under a program, into $(OUT).
OUT ?= ../../bin/lib
CFLAGS ?= -O2 -g
WARNINGS ?= -Wall -Wextra -Werror
LINK = $(CC) -std=gnu11 -D_GNU_SOURCE $(CPPFLAGS) $(CFLAGS) $(WARNINGS) -I. -pthread -fPIC -shared $(LDFLAGS) \
	-Wl,-z,defs,-z,nodelete,-z,now,-Bsymbolic-functions,-soname,$(@F) -o $@

.PHONY: all check
all: $(addprefix $(OUT)/,libibverbs.so librdmacm.so librxed-paths.so)

# Succeeds if the libraries can be built. They need the headers of rdma-core 39 or later.
check:
	@printf '#include <rdma/rdma_cma.h>\nint known = IBV_FORK_UNNEEDED;\n' | $(CC) $(CPPFLAGS) -fsyntax-only -xc -

$(OUT)/libibverbs.so.1: $(wildcard abi/* ibverbs/*) $(OUT)/.build/libibverbs.map $(OUT)/.build/libibverbs.c
	$(LINK) $(filter %.c,$^) -Wl,--version-script=$(filter %.map,$^)

$(OUT)/librdmacm.so.1: $(wildcard abi/*.h ibverbs/*.h rdmacm/*) $(OUT)/.build/librdmacm.map $(OUT)/.build/librdmacm.c $(OUT)/libibverbs.so.1
	$(LINK) $(filter %.c %.so.1,$^) -Wl,--version-script=$(filter %.map,$^)

# Its dlopen must end in a jump, which takes these flags; see paths/loader.c.
$(OUT)/librxed-paths.so: $(wildcard paths/*)
	@mkdir -p $(@D)
	$(LINK) -O2 -fno-sanitize=all -U_FORTIFY_SOURCE -fno-builtin $(filter %.c,$^) -ldl

# Some programs dlopen this name first.
$(OUT)/%.so: $(OUT)/%.so.1
	ln -sf $(<F) $@

$(OUT)/.build/%.map $(OUT)/.build/%.c: symbols/%.txt symbols/exports
	@mkdir -p $(@D)
	symbols/exports $< $(@D)/$*

.SECONDARY:
.DELETE_ON_ERROR:
