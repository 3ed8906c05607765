/*
 * Linked into a test build of the program, this lets a test act from inside a confined process,
 * with that process's own descriptors. Files in $HOME say what it does:
 *
 *     probe-ROLE               a pipe, from which a thread of that process takes orders
 *     no-seccomp, no-landlock  that layer is left out, to show what the other does alone
 *     no-confinement           no process gives up anything
 *
 * An order is a line of words between tabs. Its outcome goes to stderr as "probe: NUMBER TEXT".
 *
 *     call NAME ARGUMENT...    a system call, by its name or number; its result, or minus errno
 *     ask HEX                  a request to keyd; 1 and the answer in hex, or 0 and the error
 *     send CHANNEL FDS HEX     any bytes to keyd, with so many descriptors; no outcome
 *     announce CHANNEL LENGTH  only the length of a message; no outcome
 */
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/ipc/confine.h"
#include "proxy/ipc/landlock.h"
#include "proxy/ipc/peer.h"
#include "proxy/node/control.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

enum {
    ORDER_MAX = PIPE_BUF,
    ARGUMENTS_MAX = 6,
    NAME_SIZE = 16, /* of a process */
};

static int orders = -1;
static struct ipc_peer *_Atomic peer;

static void report(long number, struct slice text)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(IPC_ANSWER_MAX);
    buffer_printf(&line, "probe: %ld %.*s\n", number, SLICE_ARGS(text));
    (void)!file_write(STDERR_FILENO, buffer_view(&line));
}

/* A number, or else the address of the word. 0 if none is left. */
static long take_argument(char **words)
{
    char *word = strsep(words, "\t");
    char *end = NULL;
    long number = word ? strtol(word, &end, 10) : 0;
    return word && *end ? (long)word : number;
}

static struct slice take_bytes(char *hex)
{
    static unsigned char bytes[ORDER_MAX];
    size_t length = slice_of(hex).length / 2;
    if (!hex_decode(bytes, length, slice_of(hex)))
        abort();
    return (struct slice){(const char *)bytes, length};
}

static void make_call(char *words)
{
    const char *name = strsep(&words, "\t");
    long number =
        ascii_is_digit(*name) ? strtol(name, NULL, 10) : seccomp_syscall_resolve_name(name);
    if (number < 0)
        abort();
    long with[ARGUMENTS_MAX];
    for (size_t i = 0; i < ARGUMENTS_MAX; i++)
        with[i] = take_argument(&words);
    pid_t own = getpid();
    long result = syscall(number, with[0], with[1], with[2], with[3], with[4], with[5]);
    if (getpid() != own)
        _exit(0);
    report(result == -1 ? -errno : result, SLICE(""));
}

/* It goes through the worker's own locks, so that no other thread takes the answer. */
static void ask_keyd(char *words)
{
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_read(take_bytes(words));
    if (!request)
        abort();
    if (!ipc_call(peer, request)) {
        report(0, slice_of(request->error.text));
        return;
    }
    SCOPED(buffer_release) struct buffer answer = BUFFER_UP_TO(IPC_ANSWER_MAX);
    SCOPED(buffer_release) struct buffer hex = BUFFER_UP_TO(IPC_ANSWER_MAX);
    ipc_wire_answer(&(struct wire){.out = &answer}, request);
    hex_encode(&hex, buffer_view(&answer));
    request->fds.count = 0; /* They stay open, so a lock stays taken. */
    report(1, buffer_view(&hex));
}

static void send_bytes(char *words)
{
    int channel = WORKER_CHANNELS_FD + (int)take_argument(&words);
    const struct ipc_fds fds = {(unsigned)take_argument(&words), {STDIN_FILENO}};
    (void)!ipc_send_long(channel, take_bytes(words), &fds);
}

static void announce_length(char *words)
{
    int channel = WORKER_CHANNELS_FD + (int)take_argument(&words);
    const uint64_t length = (uint64_t)take_argument(&words);
    ipc_send(channel, (struct slice){(const char *)&length, sizeof length}, &(struct ipc_fds){0});
}

/* A test sends no order before the last has had its effect, so each is read whole and alone. */
static void *take_orders(void *unused)
{
    char line[ORDER_MAX];
    for (ssize_t length; (length = read(orders, line, sizeof line)) > 0;) {
        line[length - 1] = '\0';
        char *words = line;
        const char *verb = strsep(&words, "\t");
        if (text_equal(verb, "call"))
            make_call(words);
        else if (text_equal(verb, "ask"))
            ask_keyd(words);
        else if (text_equal(verb, "send"))
            send_bytes(words);
        else
            announce_length(words);
    }
    return unused;
}

static int open_under(const char *variable, const char *name, int flags)
{
    char path[PATH_MAX];
    const char *folder = getenv(variable);
    return folder && path_join(path, folder, name, ERROR_IGNORED) ? open(path, flags | O_CLOEXEC)
                                                                  : -1;
}

static bool is_asked_for(const char *name)
{
    SCOPED(file_close) int file = open_under("HOME", name, O_PATH);
    return file >= 0;
}

/* The linker chooses these names. NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(confine_process) __wrap_confine_process, __real_confine_process;
__typeof__(seccomp_load) __wrap_seccomp_load, __real_seccomp_load;
__typeof__(landlock_restrict) __wrap_landlock_restrict, __real_landlock_restrict;
__typeof__(ipc_peer_new) __wrap_ipc_peer_new, __real_ipc_peer_new;
__typeof__(getaddrinfo) __wrap_getaddrinfo, __real_getaddrinfo;

bool __wrap_confine_process(enum confinement confinement, struct error *error)
{
    char name[sizeof "probe-" + NAME_SIZE] = "probe-";
    (void)prctl(PR_GET_NAME, name + strlen(name), 0, 0, 0);
    orders = open_under("HOME", name, O_RDWR);
    pthread_t thread;
    return (is_asked_for("no-confinement") || __real_confine_process(confinement, error)) &&
           (orders < 0 ||
            (pthread_create(&thread, NULL, take_orders, NULL) == 0 && pthread_detach(thread) == 0));
}

int __wrap_seccomp_load(scmp_filter_ctx filter)
{
    return is_asked_for("no-seccomp") ? 0 : __real_seccomp_load(filter);
}

bool __wrap_landlock_restrict(const char *const *readable, size_t count, struct error *error)
{
    return is_asked_for("no-landlock") || __real_landlock_restrict(readable, count, error);
}

struct ipc_peer *__wrap_ipc_peer_new(const int channels[static IPC_CHANNELS], struct error *error)
{
    peer = __real_ipc_peer_new(channels, error);
    return peer;
}

/* A look-up's child lives too briefly to take orders, so it always tries the key's file. */
int __wrap_getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                       struct addrinfo **list)
{
    SCOPED(file_close) int key = open_under("COATCHECK_HOME", "master.key", O_RDONLY);
    report(key < 0 ? -errno : 0, slice_of(name));
    return __real_getaddrinfo(name, service, hints, list);
}
/* NOLINTEND(bugprone-reserved-identifier) */
