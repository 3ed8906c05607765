#include "proxy/node/upgrade.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "tokenizer/base/encode.h"

/* It holds TRIAL, or the handover in hex. */
#define VARIABLE "COATCHECK_UPGRADE"
#define TRIAL "trial"

enum {
    /* Every later release must read each earlier version of the handover. */
    HANDOVER_VERSION = 1,
    HANDOVER_MAX = 16 * 1024,
    COMMAND_LINE_MAX = 16 * 1024 * 1024,
};

/* It may be -1. One that is written stays open across the execution. */
static void wire_fd(struct wire *wire, int *fd)
{
    *fd = (int)wire_number(wire, (uint64_t)*fd + 1, INT32_MAX) - 1;
    wire->has_failed |= *fd >= 0 && fcntl(*fd, F_SETFD, wire->out ? 0 : FD_CLOEXEC) != 0;
}

static void wire_sockets(struct wire *wire, struct listener_plan *plan)
{
    WIRE_NUMBER(wire, plan->kind, LISTENER_DNS);
    wire_fd(wire, &plan->stream_fd);
    wire_fd(wire, &plan->datagram_fd);
    plan->is_bound = true;
}

/*
 * The new program has the same arguments, and so has planned the same listeners in the same order.
 * Any more are plain ones that came from a service manager.
 */
static void wire_handover(struct wire *wire, struct node_settings *settings,
                          struct handover *handover)
{
    wire->has_failed |= wire_number(wire, HANDOVER_VERSION, UINT64_MAX) != HANDOVER_VERSION;
    WIRE_NUMBER(wire, settings->server.listener_count, SERVER_LISTENERS_MAX);
    for (size_t i = 0; i < settings->server.listener_count; i++)
        wire_sockets(wire, &settings->server.listeners[i]);
    if (settings->has_console)
        wire_sockets(wire, &settings->console);
    wire_fd(wire, &handover->messages[0]);
    wire_fd(wire, &handover->messages[1]);
    size_t roles = wire_number(wire, ROLE_COUNT, ROLE_COUNT);
    WIRE_NUMBER(wire, handover->count, GENERATIONS_MAX - 1);
    for (size_t i = 0; i < handover->count; i++) {
        WIRE_NUMBER(wire, handover->generations[i].kill_at_ms, INT64_MAX);
        for (size_t role = 0; role < roles; role++) {
            WIRE_NUMBER(wire, handover->generations[i].of[role].pid, INT32_MAX);
            wire_fd(wire, &handover->generations[i].of[role].control);
        }
    }
}

bool upgrade_read(enum upgrade_step *step, struct node_settings *settings,
                  struct handover *handover, struct error *error)
{
    const char *text = getenv(VARIABLE);
    *step = !text ? UPGRADE_NONE : text_equal(text, TRIAL) ? UPGRADE_TRIAL : UPGRADE_TAKEOVER;
    if (*step == UPGRADE_TRIAL) {
        settings->server.listener_count = 0;
        settings->has_console = false;
        (void)prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    }
    if (*step != UPGRADE_TAKEOVER)
        return true;
    unsigned char bytes[HANDOVER_MAX];
    struct wire wire = {.in = {(const char *)bytes, strlen(text) / 2}};
    wire.has_failed =
        wire.in.length > sizeof bytes || !hex_decode(bytes, wire.in.length, slice_of(text));
    wire_handover(&wire, settings, handover);
    unsetenv(VARIABLE);
    return wire_is_sound(&wire) || error_set(error, "$" VARIABLE " is not a running server's");
}

/* How this process was started. */
struct invocation {
    const char *program; /* as it was named, so that a link which now leads elsewhere is followed */
    struct buffer line;
    struct buffer arguments; /* of pointers into the line, and then NULL */
};

static void invocation_release(struct invocation *invocation)
{
    buffer_release(&invocation->arguments);
    buffer_release(&invocation->line);
    unsetenv(VARIABLE);
}

/* It also sets the variable, for as long as it lives. */
static bool invocation_read(struct invocation *invocation, const char *value, struct error *error)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): getauxval(3) gives the address as a number */
    invocation->program = (const char *)getauxval(AT_EXECFN);
    invocation->line = invocation->arguments = BUFFER_UP_TO(COMMAND_LINE_MAX);
    SCOPED(file_close) int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    if (!file_read(file, "its own command line", &invocation->line, error))
        return false;
    struct slice rest = buffer_view(&invocation->line);
    for (const char *word = ""; word;) {
        word = rest.length ? slice_cut(&rest, '\0').data : NULL;
        buffer_append(&invocation->arguments, (struct slice){(const char *)&word, sizeof(void *)});
    }
    /* The sockets of a service manager are in the handover, under other numbers by now. */
    return (!invocation->line.failed && !invocation->arguments.failed &&
            setenv(VARIABLE, value, 1) == 0 && unsetenv("LISTEN_PID") == 0) ||
           error_no_memory(error);
}

/* It inherits what the execution will, since a path such as /dev/fd/9 must name the same file. */
pid_t upgrade_try(struct error *error)
{
    SCOPED(invocation_release) struct invocation own = {0};
    if (!invocation_read(&own, TRIAL, error))
        return -1;
    pid_t trial = -1;
    errno =
        posix_spawn(&trial, own.program, NULL, NULL, (void *)buffer_bytes(&own.arguments), environ);
    if (!errno)
        return trial;
    error_set_errno(error, "cannot start %s", own.program);
    return -1;
}

void upgrade_execute(struct node_settings *settings, struct handover *handover, struct error *error)
{
    SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(HANDOVER_MAX);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(2 * (size_t)HANDOVER_MAX);
    SCOPED(invocation_release) struct invocation own = {0};
    struct wire wire = {.out = &bytes};
    wire_handover(&wire, settings, handover);
    hex_encode(&text, buffer_view(&bytes));
    if (!wire_is_sound(&wire) || text.failed) {
        error_no_memory(error);
    } else if (invocation_read(&own, buffer_string(&text), error)) {
        execv(own.program, (void *)buffer_bytes(&own.arguments));
        error_set_errno(error, "cannot start %s", own.program);
    }
    /* Reading it back keeps the descriptors from the next trial. */
    if (!bytes.failed)
        wire_handover(&(struct wire){.in = buffer_view(&bytes)}, settings, handover);
}
