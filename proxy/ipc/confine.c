#include "proxy/ipc/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <seccomp.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A sanitizer or a count of lines must open files as the process ends. No release is so built. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || defined(COUNTS_LINES)
static const bool is_instrumented = true;
#else
static const bool is_instrumented = false;
#endif

/* clang-format off */
static const int forbidden_calls[] = {
    SCMP_SYS(execve), SCMP_SYS(execveat), SCMP_SYS(uselib),
#ifndef __SANITIZE_ADDRESS__ /* LeakSanitizer stops the threads by tracing them. */
    SCMP_SYS(ptrace),
#endif
    SCMP_SYS(process_vm_readv), SCMP_SYS(process_vm_writev), SCMP_SYS(pidfd_getfd),
    SCMP_SYS(setuid), SCMP_SYS(setreuid), SCMP_SYS(setresuid),
    SCMP_SYS(unshare), SCMP_SYS(setns), SCMP_SYS(chroot), SCMP_SYS(pivot_root),
    SCMP_SYS(mount), SCMP_SYS(umount2), SCMP_SYS(move_mount), SCMP_SYS(fsopen),
    SCMP_SYS(open_by_handle_at), SCMP_SYS(init_module), SCMP_SYS(finit_module),
    SCMP_SYS(delete_module), SCMP_SYS(kexec_load), SCMP_SYS(kexec_file_load),
    SCMP_SYS(bpf), SCMP_SYS(perf_event_open), SCMP_SYS(userfaultfd), SCMP_SYS(io_uring_setup),
    SCMP_SYS(keyctl), SCMP_SYS(add_key), SCMP_SYS(request_key),
};

static const int network_calls[] = {
    SCMP_SYS(socket), SCMP_SYS(socketpair), SCMP_SYS(connect), SCMP_SYS(bind),
};

/* A name that this architecture lacks stands for no call. */
static const int basic_calls[] = {
    SCMP_SYS(read), SCMP_SYS(readv), SCMP_SYS(write), SCMP_SYS(writev), SCMP_SYS(close),
    SCMP_SYS(recv), SCMP_SYS(recvfrom), SCMP_SYS(recvmsg), SCMP_SYS(send), SCMP_SYS(sendto),
    SCMP_SYS(accept4), SCMP_SYS(shutdown), SCMP_SYS(getsockname),
    SCMP_SYS(getsockopt), SCMP_SYS(setsockopt), SCMP_SYS(pipe2), SCMP_SYS(eventfd2),
    SCMP_SYS(epoll_create1), SCMP_SYS(epoll_ctl), SCMP_SYS(epoll_wait), SCMP_SYS(epoll_pwait),
    SCMP_SYS(timerfd_create), SCMP_SYS(timerfd_settime), SCMP_SYS(timerfd_settime64),
    SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap),
    SCMP_SYS(futex), SCMP_SYS(futex_time64), SCMP_SYS(set_robust_list), SCMP_SYS(rseq),
    SCMP_SYS(sched_yield), SCMP_SYS(sched_getaffinity), SCMP_SYS(exit), SCMP_SYS(exit_group),
    SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigreturn), SCMP_SYS(sigreturn),
    SCMP_SYS(restart_syscall), SCMP_SYS(getpid), SCMP_SYS(gettid), SCMP_SYS(getrandom),
    SCMP_SYS(clock_gettime), SCMP_SYS(clock_gettime64), SCMP_SYS(clock_getres),
    SCMP_SYS(gettimeofday), SCMP_SYS(time),
};

/* The log's file is looked at by its path before each write, so statx cannot be left out. */
static const int worker_calls[] = {
    SCMP_SYS(connect), SCMP_SYS(bind), SCMP_SYS(statx), SCMP_SYS(fdatasync), SCMP_SYS(flock),
};

/* For starting a look-up, and for the C library and the NSS modules that it loads. */
static const int resolver_calls[] = {
    SCMP_SYS(fork), SCMP_SYS(set_tid_address), SCMP_SYS(alarm), SCMP_SYS(setitimer),
    SCMP_SYS(dup), SCMP_SYS(dup2), SCMP_SYS(dup3), SCMP_SYS(close_range),
    SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self,
    SCMP_SYS(mmap), SCMP_SYS(mmap2), SCMP_SYS(mprotect),
    SCMP_SYS(connect), SCMP_SYS(bind), SCMP_SYS(getpeername), SCMP_SYS(sendmsg), SCMP_SYS(sendmmsg),
    SCMP_SYS(poll), SCMP_SYS(ppoll), SCMP_SYS(ppoll_time64), SCMP_SYS(select), SCMP_SYS(_newselect),
    SCMP_SYS(pselect6), SCMP_SYS(pselect6_time64), SCMP_SYS(nanosleep), SCMP_SYS(clock_nanosleep),
    SCMP_SYS(clock_nanosleep_time64), SCMP_SYS(stat), SCMP_SYS(stat64), SCMP_SYS(lstat),
    SCMP_SYS(lstat64), SCMP_SYS(fstat), SCMP_SYS(fstat64), SCMP_SYS(newfstatat),
    SCMP_SYS(fstatat64), SCMP_SYS(statx), SCMP_SYS(statfs), SCMP_SYS(statfs64), SCMP_SYS(fstatfs),
    SCMP_SYS(fstatfs64), SCMP_SYS(access), SCMP_SYS(faccessat), SCMP_SYS(faccessat2),
    SCMP_SYS(readlink), SCMP_SYS(readlinkat), SCMP_SYS(getdents64), SCMP_SYS(getcwd),
    SCMP_SYS(lseek), SCMP_SYS(_llseek), SCMP_SYS(pread64), SCMP_SYS(uname), SCMP_SYS(sysinfo),
    SCMP_SYS(getppid), SCMP_SYS(getuid), SCMP_SYS(getuid32), SCMP_SYS(geteuid), SCMP_SYS(geteuid32),
    SCMP_SYS(getgid), SCMP_SYS(getgid32), SCMP_SYS(getegid), SCMP_SYS(getegid32),
};
/* clang-format on */

/* A call that is allowed only if some bits of one argument have a value. */
struct limited_call {
    int call;
    unsigned argument;
    uint64_t mask, value;
};

#define ALL_BITS UINT64_MAX

/* No list has fcntl, which could take O_APPEND off the log, or any call that cuts a file. */
static const struct limited_call limited_calls[] = {
    {SCMP_SYS(mmap), 2, PROT_EXEC, 0},
    {SCMP_SYS(mmap2), 2, PROT_EXEC, 0},
    {SCMP_SYS(mprotect), 2, PROT_EXEC, 0},
    {SCMP_SYS(madvise), 2, ALL_BITS, MADV_DONTNEED},
    {SCMP_SYS(madvise), 2, ALL_BITS, MADV_HUGEPAGE},
    {SCMP_SYS(madvise), 2, ALL_BITS, MADV_NOHUGEPAGE},
    {SCMP_SYS(clone), 0, CLONE_THREAD | CLONE_NEWUSER, CLONE_THREAD},
};

#define WRITING_FLAGS (O_ACCMODE | O_CREAT | O_TRUNC)

static const struct limited_call limited_resolver_calls[] = {
    {SCMP_SYS(open), 1, WRITING_FLAGS, 0},
    {SCMP_SYS(openat), 2, WRITING_FLAGS, 0},
    {SCMP_SYS(clone), 0, CLONE_NEWUSER, 0},
    {SCMP_SYS(prctl), 0, ALL_BITS, PR_SET_PDEATHSIG},
    {SCMP_SYS(prctl), 0, ALL_BITS, PR_CAPBSET_READ},
    {SCMP_SYS(prlimit64), 0, ALL_BITS, 0},
    /* The first four commands copy a descriptor and get or set flags, and F_SETFL is the fifth. */
    {SCMP_SYS(fcntl), 1, ~UINT64_C(3), 0},
    {SCMP_SYS(fcntl), 1, ALL_BITS, F_SETFL},
    {SCMP_SYS(fcntl), 1, ALL_BITS, F_DUPFD_CLOEXEC},
    {SCMP_SYS(fcntl64), 1, ~UINT64_C(3), 0},
    {SCMP_SYS(fcntl64), 1, ALL_BITS, F_SETFL},
    {SCMP_SYS(fcntl64), 1, ALL_BITS, F_DUPFD_CLOEXEC},
    {SCMP_SYS(ioctl), 1, ALL_BITS, FIONREAD},
    {SCMP_SYS(ioctl), 1, ALL_BITS, SIOCGIFINDEX},
    {SCMP_SYS(ioctl), 1, ALL_BITS, SIOCGIFNAME},
    {SCMP_SYS(socket), 0, ALL_BITS, AF_UNIX},
    {SCMP_SYS(socket), 0, ALL_BITS, AF_INET},
    {SCMP_SYS(socket), 0, ALL_BITS, AF_INET6},
    {SCMP_SYS(socket), 0, ALL_BITS, AF_NETLINK},
};

static void filter_release(scmp_filter_ctx *filter)
{
    if (*filter)
        seccomp_release(*filter);
}

/* These return a negative errno, as libseccomp does. */

static int add_calls(scmp_filter_ctx filter, uint32_t action, const int *calls, size_t count)
{
    int code = 0;
    for (size_t i = 0; !code && i < count; i++)
        code = seccomp_rule_add(filter, action, calls[i], 0);
    return code;
}

static int allow_limited(scmp_filter_ctx filter, const struct limited_call *calls, size_t count)
{
    int code = 0;
    for (const struct limited_call *row = calls; !code && row < calls + count; row++)
        code = seccomp_rule_add(filter, SCMP_ACT_ALLOW, row->call, 1,
                                SCMP_CMP(row->argument, SCMP_CMP_MASKED_EQ, row->mask, row->value));
    return code;
}

static int list_forbidden(scmp_filter_ctx filter, enum confinement confinement)
{
    const uint32_t refuse = SCMP_ACT_ERRNO(EPERM);
    int code = add_calls(filter, refuse, forbidden_calls, COUNT_OF(forbidden_calls));
    if (!code && confinement == CONFINE_KEYD)
        code = add_calls(filter, refuse, network_calls, COUNT_OF(network_calls));
    return code ? code
                : seccomp_rule_add(filter, refuse, SCMP_SYS(clone), 1,
                                   SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER));
}

/* Only TCP and UDP, since the rarer protocols are where kernels have had flaws. */
static int allow_socket(scmp_filter_ctx filter, int family, int type)
{
    const uint64_t type_bits = ~(uint64_t)(SOCK_NONBLOCK | SOCK_CLOEXEC);
    return seccomp_rule_add(
        filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 3, SCMP_A0(SCMP_CMP_EQ, (uint64_t)family, 0),
        SCMP_A1(SCMP_CMP_MASKED_EQ, type_bits, (uint64_t)type), SCMP_A2(SCMP_CMP_EQ, 0, 0));
}

/*
 * sendmsg can pass a descriptor, and closing one can be made to wait, so none may go to the
 * supervisor on descriptor 3. The kernel ignores an argument's upper half, so "is at least 4" is
 * asked of the lower one, bit by bit.
 */
static int allow_sendmsg(scmp_filter_ctx filter)
{
    int code = 0;
    for (uint64_t bit = 4; !code && bit <= INT32_MAX; bit <<= 1)
        code = allow_limited(filter, &(struct limited_call){SCMP_SYS(sendmsg), 0, bit, bit}, 1);
    return code;
}

static int allow_looking_up(scmp_filter_ctx filter)
{
    int code = add_calls(filter, SCMP_ACT_ALLOW, resolver_calls, COUNT_OF(resolver_calls));
    return code ? code
                : allow_limited(filter, limited_resolver_calls, COUNT_OF(limited_resolver_calls));
}

static int list_allowed(scmp_filter_ctx filter, enum confinement confinement)
{
    /* This is for abort(). */
    const struct limited_call own_signals = {SCMP_SYS(tgkill), 0, ALL_BITS, (uint64_t)getpid()};
    int code = add_calls(filter, SCMP_ACT_ALLOW, basic_calls, COUNT_OF(basic_calls));
    code = code ? code : allow_limited(filter, limited_calls, COUNT_OF(limited_calls));
    code = code ? code : allow_limited(filter, &own_signals, 1);
    if (!code && confinement == CONFINE_RESOLVER)
        return allow_looking_up(filter);
    if (code || confinement != CONFINE_WORKER)
        return code;
    code = add_calls(filter, SCMP_ACT_ALLOW, worker_calls, COUNT_OF(worker_calls));
    code = code ? code : allow_sendmsg(filter);
    code = code ? code : allow_socket(filter, AF_INET, SOCK_STREAM);
    code = code ? code : allow_socket(filter, AF_INET6, SOCK_STREAM);
    code = code ? code : allow_socket(filter, AF_INET, SOCK_DGRAM);
    return code ? code : allow_socket(filter, AF_INET6, SOCK_DGRAM);
}

/*
 * With CAP_NET_ADMIN, setsockopt alone could rewrite the firewall. Root's worker must still find
 * the log in another user's home. A service's filter may forbid capset, but then there is nothing
 * to drop.
 */
static bool drop_capabilities(enum confinement confinement)
{
    const uint32_t for_files = CAP_TO_MASK(CAP_DAC_OVERRIDE) | CAP_TO_MASK(CAP_DAC_READ_SEARCH);
    const uint32_t kept = confinement == CONFINE_WORKER ? for_files : 0;
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct had[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capget, &header, had))
        return false;
    const struct __user_cap_data_struct left[_LINUX_CAPABILITY_U32S_3] = {
        {had[0].effective & kept, had[0].permitted & kept, 0}};
    return (!had[0].permitted && !had[1].permitted) || syscall(SYS_capset, &header, left) == 0;
}

bool confine_process(enum confinement confinement, struct error *error)
{
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        (confinement >= CONFINE_RESOLVER && !drop_capabilities(confinement)))
        return error_set_errno(error, "cannot give up privileges");
    bool lists_allowed = confinement >= CONFINE_RESOLVER && !is_instrumented;
    if (lists_allowed && confinement != CONFINE_RESOLVER && !landlock_restrict(NULL, 0, error))
        return false;
    SCOPED(filter_release)
    scmp_filter_ctx filter = seccomp_init(lists_allowed ? SCMP_ACT_ERRNO(EPERM) : SCMP_ACT_ALLOW);
    int code = filter ? seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1) : -ENOMEM;
    /* Another architecture's calls have other numbers, and would slip past the list. */
    code = code ? code : seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
    code = code ? code : seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1);
    code = code ? code : (lists_allowed ? list_allowed : list_forbidden)(filter, confinement);
    /* A filter cannot read this call's flags. On ENOSYS the C library turns to clone. */
    code = code ? code : seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
    code = code ? code : seccomp_load(filter);
    errno = -code;
    return !code || error_set_errno(error, "cannot confine the process with seccomp");
}

bool confine_to_paths(const struct landlock_paths *paths, struct error *error)
{
    return is_instrumented || landlock_restrict_to(paths, error);
}
