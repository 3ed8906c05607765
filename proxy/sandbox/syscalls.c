#include "proxy/sandbox/syscalls.h"

#include <errno.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* A call that is refused when one argument has a certain value. */
struct ban {
    int call;
    unsigned argument;
    uint32_t value;
    unsigned answer;
};

static const struct ban bans[] = {
    /* These would type into the terminal, for the user's shell to run, or take the terminal away.
     * Refusing them spares the command a new session, which would cost it job control. */
    {SCMP_SYS(ioctl), 1, TIOCSTI, EPERM},
    {SCMP_SYS(ioctl), 1, TIOCLINUX, EPERM},
    {SCMP_SYS(ioctl), 1, TIOCSETD, EPERM},
    {SCMP_SYS(ioctl), 1, TIOCCONS, EPERM},
    /* A virtual machine's sockets to its host belong to no network namespace. */
    {SCMP_SYS(socket), 0, AF_VSOCK, EAFNOSUPPORT},
};

static const int absent_calls[] = {
    SCMP_SYS(io_uring_setup), /* it opens sockets unseen by this filter */
    SCMP_SYS(keyctl),         /* the kernel's keyrings hold the user's credentials */
    SCMP_SYS(add_key),
    SCMP_SYS(request_key),
};

/* A call of an architecture that the filter does not name kills its caller. */
static int add_sister_architecture(scmp_filter_ctx filter)
{
    if (seccomp_arch_native() == SCMP_ARCH_X86_64)
        return seccomp_arch_add(filter, SCMP_ARCH_X86);
    return seccomp_arch_native() == SCMP_ARCH_AARCH64 ? seccomp_arch_add(filter, SCMP_ARCH_ARM) : 0;
}

static int add_rules(scmp_filter_ctx filter)
{
    int result = add_sister_architecture(filter);
    /* The kernel ignores the upper half of these arguments, so the filter must too. */
    for (size_t i = 0; !result && i < COUNT_OF(bans); i++)
        result = seccomp_rule_add(
            filter, SCMP_ACT_ERRNO(bans[i].answer), bans[i].call, 1,
            SCMP_CMP(bans[i].argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, bans[i].value));
    for (size_t i = 0; !result && i < COUNT_OF(absent_calls); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), absent_calls[i], 0);
    return result;
}

bool syscalls_confine(struct error *error)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int result = filter ? add_rules(filter) : -ENOMEM;
    if (!result)
        result = seccomp_load(filter);
    seccomp_release(filter);
    errno = -result;
    return !result || error_set_errno(error, "cannot filter system calls");
}
