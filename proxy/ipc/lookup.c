#include "proxy/ipc/lookup.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/ipc/landlock.h"
#include "proxy/ipc/message.h"

enum {
    LOOKUP_SECONDS_MAX = 120,
    /* A look-up that the resolver's death cut off is asked of the next. */
    ATTEMPTS = 2,
};

/* It is short enough to be written to a pipe in one piece. */
struct lookup_answer {
    int32_t code;  /* of getaddrinfo */
    int32_t cause; /* errno */
    uint32_t count;
    struct ip addresses[RESOLVER_ADDRESSES_MAX];
};

/*
 * What the C library and the usual NSS modules read. Not all of /etc or /run, since a master key
 * may be kept there. Landlock knows a file by its inode, so these are looked at for each look-up.
 */
static const char *const readable[] = {
    "/etc/hosts",    "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/host.conf",
    "/etc/gai.conf", "/etc/mdns.allow",  "/etc/ld.so.cache",   "/lib",
    "/lib64",        "/usr/lib",         "/usr/lib64",         "/usr/local/lib",
    "/nix/store",    "/gnu/store",
};

bool lookup_restrict_files(struct error *error)
{
    return landlock_restrict(readable, COUNT_OF(readable), error);
}

static _Noreturn void answer_lookup(const char *name, int pipe)
{
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    alarm(LOOKUP_SECONDS_MAX);
    if (dup2(pipe, STDOUT_FILENO) < 0 || !lookup_restrict_files(ERROR_IGNORED))
        _exit(1);
    closefrom(STDERR_FILENO + 1);

    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *list = NULL;
    errno = 0;
    struct lookup_answer answer = {.code = getaddrinfo(name, NULL, &hints, &list)};
    answer.cause = errno;
    for (const struct addrinfo *item = answer.code ? NULL : list; item; item = item->ai_next) {
        struct endpoint endpoint;
        if (answer.count < RESOLVER_ADDRESSES_MAX && endpoint_from_socket(item->ai_addr, &endpoint))
            answer.addresses[answer.count++] = endpoint.ip;
    }
    _exit(write(STDOUT_FILENO, &answer, sizeof answer) != sizeof answer);
}

void lookup_serve(int socket)
{
    char name[HOST_NAME_LENGTH_MAX + 1] = "";
    struct ipc_fds fds;
    if (ipc_receive(socket, name, sizeof name - 1, &fds) && fds.count == 1 && fork() == 0)
        answer_lookup(name, fds.items[0]);
    ipc_fds_close(&fds);
}

static bool ask_once(int socket, const struct host *host, struct lookup_answer *answer)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return false;
    SCOPED(file_close) int from_child = ends[0];
    bool is_sent = ipc_send(socket, slice_of(host->name), &(struct ipc_fds){1, {ends[1]}});
    close(ends[1]);
    return is_sent &&
           TEMP_FAILURE_RETRY(read(from_child, answer, sizeof *answer)) == sizeof *answer &&
           answer->count <= RESOLVER_ADDRESSES_MAX;
}

/* The address guard judges whatever comes back, as it would a DNS server's own words. */
void lookup_ask(void *socket, const struct host *host, struct resolution *result)
{
    struct lookup_answer answer;
    for (int i = 0; !ask_once(*(const int *)socket, host, &answer);) {
        result->problem = "the resolver gave no answer";
        if (++i == ATTEMPTS)
            return;
    }
    /* glibc can give this code too when it had no descriptor with which to ask. */
    result->no_such_name =
        answer.code == EAI_NONAME && answer.cause != EMFILE && answer.cause != ENFILE;
    result->problem = answer.code ? gai_strerror(answer.code) : "the name has no address";
    for (; result->count < answer.count; result->count++)
        result->addresses[result->count] = answer.addresses[result->count];
}
