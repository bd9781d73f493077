// Copying to and from a registered region, which the program may have unmapped. That must give an error
// completion and no crash, so the library catches the faults of its own copies, and passes on all others.
#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

#include "internal.h"

struct attempt {
	sigjmp_buf failure;
	uintptr_t start; // Of the program's bytes.
	size_t size;
};

// Other kinds of thread-local variable may allocate when a handler reads them.
static __thread __attribute__((tls_model("initial-exec"))) struct attempt *volatile attempt;

static struct sigaction before_segv, before_bus;

static void pass_on(int number, siginfo_t *info, void *context)
{
	struct sigaction *before = number == SIGSEGV ? &before_segv : &before_bus, action = *before;
	bool sent = info->si_code <= 0;
	if (action.sa_flags & SA_RESETHAND)
		before->sa_handler = SIG_DFL;
	if (action.sa_handler == SIG_IGN && sent)
		return;
	if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
		signal(number, SIG_DFL);
		if (sent || info->si_code == SI_KERNEL || info->si_code == BUS_MCEERR_AO) // Other faults come again.
			raise(number);
	} else if (action.sa_flags & SA_SIGINFO) {
		action.sa_sigaction(number, info, context);
	} else {
		action.sa_handler(number);
	}
}

static void on_fault(int number, siginfo_t *info, void *context)
{
	struct attempt *own = attempt;
	// An address that no program can have is reported without the address.
	if (own && info->si_code > 0 && (info->si_code == SI_KERNEL || (uintptr_t)info->si_addr - own->start < own->size)) {
		pthread_sigmask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL);
		siglongjmp(own->failure, 1);
	}
	pass_on(number, info, context);
}

static int install_error;

// The handler that was there keeps its mask and its stack.
static void install_for(int number, struct sigaction *before)
{
	sigaction(number, NULL, before);
	struct sigaction ours = *before;
	ours.sa_sigaction = on_fault;
	ours.sa_flags = (before->sa_flags | SA_SIGINFO) & ~SA_RESETHAND;
	if (sigaction(number, &ours, NULL))
		install_error = errno;
}

static void install(void)
{
	install_for(SIGSEGV, &before_segv);
	install_for(SIGBUS, &before_bus);
}

int catch_faults(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, install);
	return install_error;
}

// Copies, and reports whether it could. One of to and from is also given as theirs, the program's bytes.
bool try_copy(void *to, const void *from, size_t size, const void *theirs)
{
	struct attempt own;
	own.start = (uintptr_t)theirs;
	own.size = size;
	if (sigsetjmp(own.failure, 0)) {
		attempt = NULL;
		return false;
	}
	attempt = &own;
	atomic_signal_fence(memory_order_seq_cst);
	memcpy(to, from, size);
	atomic_signal_fence(memory_order_seq_cst);
	attempt = NULL;
	return true;
}
